//! Keyword arguments, as the core's option structs.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use boundlib::{IfExists, IfMissing, Layout, Missing, Mode, OpenOptions, WriteOptions};
use boundlib_interchange::polars::without_types;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arrow::import_schema;
use crate::errors::{raise, to_py};

/// A number of bytes, given as a number or as text such as "2GiB".
#[pyfunction]
pub fn parse_size(size: &Bound<'_, PyAny>) -> PyResult<u64> {
    boundlib::parse_size(size.str()?.to_str()?).map_err(|error| to_py(size.py(), error))
}

pub fn open_options(keywords: &Bound<'_, PyDict>) -> PyResult<OpenOptions> {
    let mut options = OpenOptions::default();
    for (key, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        match key.extract()? {
            "cache" => options.cache_bytes = Some(parse_size(&value)?),
            "io" => options.io = Some(parsed(&value)?),
            "access" => options.access = Some(parsed(&value)?),
            "queue_depth" => {
                let depth = value.extract().ok().filter(|&depth| depth > 0);
                options.queue_depth = Some(depth.ok_or_else(|| refuse("queue_depth", &value, "1 or more"))?);
            }
            "request_size" => options.request_bytes = Some(parse_size(&value)?),
            "spin" => options.spin = Some(seconds("spin", &value)?),
            "fast_path" => options.fast_path = Some(value.is_truthy()?),
            "single_host" => options.single_host = Some(value.is_truthy()?),
            "at" => options.at = Some(value.extract()?),
            "timeout" => options.timeout = Some(seconds("timeout", &value)?),
            "volumes" => options.volumes.paths = value.extract()?,
            "max_size" => {
                let sizes = value.try_iter()?.map(|size| parse_size(&size?));
                options.volumes.max_bytes = sizes.collect::<PyResult<_>>()?;
            }
            "allocate" => options.volumes.allocate_bytes = parse_size(&value)?,
            "refresh" => {
                options.auto_refresh = Some(choose("refresh", &value, &[("manual", false), ("auto", true)])?);
            }
            other => {
                return Err(raise(keywords.py(), "InvalidError", format!("there is no option {other:?}")));
            }
        }
    }
    Ok(options)
}

pub fn write_options(keywords: &Bound<'_, PyDict>) -> PyResult<WriteOptions> {
    let mut options = WriteOptions::default();
    for (key, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        match key.extract()? {
            "layout" => options.layout = layout(&value)?,
            "compression" => options.compression = parsed(&value)?,
            "page_size" => options.page_bytes = Some(parse_size(&value)?.try_into()?),
            "keep" => options.keep = Some(keep(&value)?),
            "label" => options.label = Some(value.extract()?),
            "key" => options.key = value.extract()?,
            "schema" => options.schema = Some(import_schema(&value)?),
            "metadata_from" => {
                let schemas = value.try_iter()?.map(|schema| Ok(without_types(&*import_schema(&schema?)?)));
                options.metadata_from = schemas.collect::<PyResult<_>>()?;
            }
            "evolve" => options.mismatch = mismatch(value.extract()?),
            "if_exists" => options.if_exists = if_exists(&value)?,
            other => {
                return Err(raise(keywords.py(), "InvalidError", format!("there is no option {other:?}")));
            }
        }
    }
    Ok(options)
}

pub fn mismatch(evolve: bool) -> boundlib::Mismatch {
    if evolve { boundlib::Mismatch::Evolve } else { boundlib::Mismatch::Refuse }
}

pub fn keep(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    value.extract().map_err(|_| refuse("keep", value, "a number of generations, 0 or more"))
}

pub fn mode(value: &Bound<'_, PyAny>) -> PyResult<Mode> {
    choose(
        "mode",
        value,
        &[("r", Mode::Read), ("a", Mode::Append), ("x", Mode::Create), ("w", Mode::Overwrite)],
    )
}

pub fn if_exists(value: &Bound<'_, PyAny>) -> PyResult<IfExists> {
    let choices = [("replace", IfExists::Replace), ("fail", IfExists::Fail), ("append", IfExists::Append)];
    choose("if_exists", value, &choices)
}

pub fn missing(value: &Bound<'_, PyAny>) -> PyResult<Missing> {
    choose(
        "missing",
        value,
        &[("error", Missing::Error), ("ignore", Missing::Ignore), ("append", Missing::Append)],
    )
}

pub fn if_missing(value: &Bound<'_, PyAny>) -> PyResult<IfMissing> {
    choose(
        "missing",
        value,
        &[("error", IfMissing::Error), ("ignore", IfMissing::Ignore), ("null", IfMissing::Null)],
    )
}

fn layout(value: &Bound<'_, PyAny>) -> PyResult<Layout> {
    if value.is_instance_of::<PyString>() {
        return choose("layout", value, &[("rows", Layout::Rows), ("columns", Layout::Columns)]);
    }
    let expected = r#""rows", "columns" or a list of lists of column names"#;
    value.extract().map(Layout::Groups).map_err(|_| refuse("layout", value, expected))
}

pub fn seconds(option: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    const CENTURY_SECONDS: f64 = 3.2e9;
    match value.extract::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Ok(Duration::from_secs_f64(seconds.min(CENTURY_SECONDS))),
        _ => Err(refuse(option, value, "a number of seconds, 0 or more")),
    }
}

pub fn parsed<T: FromStr<Err: Display>>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    value
        .str()?
        .to_str()?
        .parse()
        .map_err(|error: T::Err| raise(value.py(), "InvalidError", error.to_string()))
}

fn choose<T: Clone>(option: &str, value: &Bound<'_, PyAny>, choices: &[(&str, T)]) -> PyResult<T> {
    let given = value.extract::<&str>().ok();
    let chosen = choices.iter().find(|(name, _)| Some(*name) == given);
    chosen.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
        refuse(option, value, &format!("one of {}", names.join(", ")))
    })
}

fn refuse(option: &str, value: &Bound<'_, PyAny>, expected: &str) -> PyErr {
    raise(value.py(), "InvalidError", format!("{option} must be {expected}, not {value:?}"))
}
