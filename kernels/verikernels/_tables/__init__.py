"""Reading tables as people save them."""
