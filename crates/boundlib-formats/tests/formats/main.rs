mod columnar;
mod csv_files;
mod exports;
mod files;
mod json_files;
mod mainframe;
mod records_support;
mod sas;
