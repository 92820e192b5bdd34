"""Jobs over `orders.jsonl` and `customers.jsonl`: `orders.py CONTENDER FOLDER`.

Two of them group the orders by customer. The others join the two files, and sum the amounts by country.
"""

import json
import os
import sys
from collections import defaultdict
from operator import add, itemgetter

ORDERS, CUSTOMERS = (os.path.join(sys.argv[2], f"{name}.jsonl") for name in ("orders", "customers"))


def rows(path):
    with open(path, encoding="utf-8") as file:
        yield from map(json.loads, file)


def by_customer(row):
    return row["customer"], row


def largest(group):
    return max(order["amount"] for order in group[1])


def grouped_in_a_dict():
    groups = defaultdict(list)
    for order in rows(ORDERS):
        groups[order["customer"]].append(order)
    return [sum(map(largest, groups.items()))]


def grouped_by_key():
    import cachemgr_client as cm

    return [cm.read_jsonl(ORDERS).map(by_customer).group_by_key().map(largest).reduce(add)]


def loop():
    customers, totals = dict(map(by_customer, rows(CUSTOMERS))), defaultdict(int)
    for order in rows(ORDERS):
        if customer := customers.get(order["customer"]):
            totals[customer["country"]] += order["amount"]
    return totals.items()


def ours():
    import cachemgr_client as cm

    joined = cm.read_jsonl(ORDERS).join(cm.read_jsonl(CUSTOMERS), on="customer")
    return joined.map(itemgetter("country", "amount")).reduce_by_key(add).collect()


def bag():
    import dask.bag

    orders = dask.bag.read_text(ORDERS, blocksize="32MiB").map(json.loads)
    joined = orders.join(dask.delayed(lambda: list(rows(CUSTOMERS)))(), itemgetter("customer"))
    return joined.foldby(
        lambda pair: pair[0]["country"], lambda n, pair: n + pair[1]["amount"], 0, add, 0
    ).compute()


def spark():
    from pyspark import SparkConf, SparkContext

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with SparkContext("local[*]", "benchmark", conf=SparkConf().set("spark.ui.enabled", "false")) as context:
        orders, customers = (
            context.textFile(path).map(json.loads).map(by_customer) for path in (ORDERS, CUSTOMERS)
        )
        amounts = orders.join(customers).values().map(lambda pair: (pair[1]["country"], pair[0]["amount"]))
        return amounts.reduceByKey(add).collect()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (grouped_in_a_dict, grouped_by_key, loop, ours, bag, spark)}
    print(sorted(jobs[sys.argv[1]]()))
