"""What both back ends share: the engines, their seeding and jumps, and requests for numbers."""
