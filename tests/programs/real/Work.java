// SPDX-License-Identifier: GPL-2.0
// java Work ROUNDS

import java.math.BigInteger;
import java.util.Map;
import java.util.TreeMap;

public final class Work {
    private static int workRound(int round) {
        Map<String, Integer> counts = new TreeMap<>();
        for (int i = 0; i < 5000; i++) {
            counts.merge(Integer.toHexString(i * 7919 % 1009), 1, Integer::sum);
        }
        return counts.toString().split(", ").length + BigInteger.valueOf(round).pow(900).bitLength();
    }

    public static void main(String[] arguments) {
        long total = 0;
        for (int round = 0; round < Integer.parseInt(arguments[0]); round++) {
            total += workRound(round);
        }
        System.out.println(total);
    }
}
