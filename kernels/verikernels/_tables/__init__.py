"""The one reader of tables: of points, profiles, targets, costs and items. See docs/files.md."""
