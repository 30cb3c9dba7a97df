"""Problems that allow few of their pairs, in memory that is proportional to those pairs."""
