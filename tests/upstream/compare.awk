# SPDX-License-Identifier: GPL-2.0
# awk -f compare.awk RUST_RESULTS C_RESULTS
# Prints the two lists side by side. Fails if they differ, if a test gave no result, or if none
# passed.
BEGIN { FS = "\t" }

{
	side = FILENAME == ARGV[1] ? "rust" : "c"
	repeat = ++seen[side, $1]
	name = repeat == 1 ? $1 : $1 " (" repeat ")"
	if (!(name in known))
		known[order[++count] = name]
	result[side, name] = $2
}

function result_of(side, name) {
	return (side, name) in result ? result[side, name] : "none"
}

END {
	format = "%1s %-10s %-10s %s\n"
	printf format, "", "rust", "c", "test"
	for (i = 1; i <= count; i++) {
		rust = result_of("rust", order[i])
		c = result_of("c", order[i])
		agree = rust == c && rust != "none"
		printf format, agree ? "" : "!", rust, c, order[i]
		total[!agree ? "differ" : rust == "pass" || rust == "skip" ? rust : "fail"]++
	}
	printf "on both: %d passed, %d skipped, %d did not pass; %d differ or have no result\n",
		total["pass"], total["skip"], total["fail"], total["differ"]
	exit total["differ"] > 0 || total["pass"] == 0
}
