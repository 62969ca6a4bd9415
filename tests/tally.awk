# SPDX-License-Identifier: GPL-2.0
# awk -v part=PART -v status=STATUS -v kvm=0|1 -f tally.awk SKIPS OUTPUT
# Prints `passed`, `failed` or `skipped` and a name for each test in cargo's or KTAP's output.
function fail(text) { print "failed", part ":", text; failed++ }

function skip(name,   pattern, known) {
	for (pattern in expected)
		if (name ~ as_regex(pattern)) {
			known = 1
			delete required[pattern]
		}
	if (known)
		print "skipped", part ":", name
	else
		fail(name " was skipped, and tests/skips does not expect that")
}

function as_regex(glob) {
	gsub(/[.]/, "[.]", glob)
	gsub(/[*]/, ".*", glob)
	return "^" glob "$"
}

FILENAME == ARGV[1] {
	if ($1 == part && (kvm || $3 != "kvm"))
		expected[$2]
	if ($1 == part && $3 != "kvm")
		required[$2]
	next
}

/^test .* \.\.\. ignored/ { sub(/ \.\.\. .*/, ""); skip(substr($0, 6)); next }
/^test .* \.\.\. FAILED/ { fail($2) }
/^test result:/ { for (i = 0; i < $4; i++) print "passed"; passed += $4 }
/^ok .*# SKIP/ { skip($3); next }
/^ok / { print "passed"; passed++ }
/^not ok / { fail(substr($0, 8)) }

END {
	for (name in required)
		fail(name " was not skipped, though tests/skips expects that")
	if (!failed && (status || !passed))
		fail("broke down, or ran nothing")
	exit failed > 0
}
