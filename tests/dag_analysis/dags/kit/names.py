from enum import Enum

PREFIX = "shop"
ORDERS = f"{PREFIX}_orders"


class Ids:
    STOCK = PREFIX + "_stock"


class Team(str, Enum):
    SALES = "sales"
    LEGAL = "legal"
