"""What every layer shares: errors, storage, tables, studies and model folders."""
