"""Which pods a gang starts with, and which replace its members later. Pure."""
