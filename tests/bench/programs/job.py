# SPDX-License-Identifier: GPL-2.0
"""Sorts, encodes, compresses and searches some records, for as many seconds as the argument says."""
import json
import re
import sys
import time
import zlib

end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    rows = [{"id": i, "name": f"user{i * 7919 % 10007}", "tags": [str(i % 7)]} for i in range(5000)]
    text = json.dumps(sorted(rows, key=lambda row: row["name"]))
    zlib.compress(text.encode())
    re.findall(r"user\d+7", text)
    json.loads(text)
