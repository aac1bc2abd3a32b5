mod corpus;
mod data_sets;
mod transport;
