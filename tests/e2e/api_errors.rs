//! Answers of the API server that are neither success nor routine.
