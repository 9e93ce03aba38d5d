"""From the formats of earlier releases to the current one."""
