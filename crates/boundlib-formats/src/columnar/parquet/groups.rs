//! A file's row groups for Arrow's reader, with each page checked between unpacking and decoding.

use std::sync::Arc;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::delta;
use super::pages::Pages;

pub(super) fn reader(
    pages: &Pages,
    metadata: &ArrowReaderMetadata,
    batch_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let fields = Some(metadata.schema().fields());
    let levels = parquet_to_arrow_field_levels(metadata.parquet_schema(), ProjectionMask::all(), fields)?;
    let groups =
        Groups { pages: Arc::new(pages.clone()), metadata: Arc::clone(metadata.metadata()), batch_rows };
    let batch_rows = batch_rows.min(groups.num_rows());
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &groups, batch_rows, None)
}

#[derive(Clone)]
struct Groups {
    pages: Arc<Pages>,
    metadata: Arc<ParquetMetaData>,
    batch_rows: usize,
}

impl RowGroups for Groups {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Chunks { groups: self.clone(), column, next_group: 0 }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

/// One column's part of each row group.
struct Chunks {
    groups: Groups,
    column: usize,
    next_group: usize,
}

impl PageIterator for Chunks {}

impl Iterator for Chunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let groups = self.groups.clone();
        let group = self.groups.metadata.row_groups().get(self.next_group)?;
        self.next_group += 1;
        let chunk = group.columns().get(self.column)?;
        let reader =
            SerializedPageReader::new(Arc::clone(&groups.pages), chunk, group.num_rows() as usize, None);
        Some(reader.map(|reader| Box::new(Checked { reader, column: chunk.column_descr_ptr(), groups }) as _))
    }
}

struct Checked {
    reader: SerializedPageReader<Pages>,
    column: ColumnDescPtr,
    groups: Groups,
}

impl PageReader for Checked {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(page) = self.reader.get_next_page()? else { return Ok(None) };
        let Groups { pages, batch_rows, .. } = &self.groups;
        delta::check(&page, &self.column, *batch_rows, pages.limit).map_err(|why| pages.refuse(why))?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.reader.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.reader.at_record_boundary()
    }
}

impl Iterator for Checked {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
