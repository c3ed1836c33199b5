"""One reader for each format. A reader turns a file into runs of rows, and says which rows are bad."""
