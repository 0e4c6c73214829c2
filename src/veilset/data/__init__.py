"""Reading tables and images, the roles of columns, and splits."""
