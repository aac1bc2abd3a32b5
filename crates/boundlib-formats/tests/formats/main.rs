mod mainframe;
mod records_support;
mod sas;
