"""Reading images, tables and folders as people save them."""
