"""CSV, xlsx and Parquet files, in and out."""
