"""Group analyses: arrays and tables in, a small result out."""
