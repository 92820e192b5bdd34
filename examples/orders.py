"""Revenue by country: orders from CSV files, joined to customers from Parquet.

    python examples/orders.py 'orders/*.csv' customers.parquet OUTPUT_FOLDER

Orders have the columns `order`, `day`, `customer` and `amount`, and customers `customer` and `country`. The
joined rows go to a folder for each day, and only the days that changed are written again.
"""

import operator
import sys
from decimal import Decimal

import cachemgr_client as cm


def revenue(row):
    return row["country"] or "unknown", row["amount"]


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    # A CSV file holds text, and "7" would not meet the 7 that Parquet holds.
    orders = cm.read_csv(sys.argv[1], types={"customer": int, "amount": Decimal})
    customers = cm.read_parquet(sys.argv[2], columns=["customer", "country"])
    joined = orders.join(customers, on="customer", how="left")
    totals, _ = cm.run(
        joined.map(revenue).reduce_by_key(operator.add).sort_by(),
        joined.write_parquet(sys.argv[3], partition_by=["day"], lazy=True),
    )
    for country, total in totals:
        print(country, total)
    print(cm.last_report(), file=sys.stderr)
