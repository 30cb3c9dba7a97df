"""Problems with several budgets, groups, items that must be in or out, or numbers past 62 bits."""
