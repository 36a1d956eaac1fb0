"""Which pods a gang starts with, which replace its members later, and when it shrinks. Pure."""
