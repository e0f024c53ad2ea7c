package cluster

// Lists of hosts in Slurm's form, such as login,node[01-16,20].

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
)

var (
	listEntry = regexp.MustCompile(`(?:[^\s,\[\]]|\[[^\[\]]*\])+`)
	numbered  = regexp.MustCompile(`^(.*?)(\d{1,9})$`)
	// notInName has all that a shell or a scheduler could take for more than a name.
	notInName = regexp.MustCompile(`^-|[^\w.-]`)

	errTooManyHosts = fmt.Errorf("it has more than %d hosts", maxTasks)
)

func expandHosts(list string) (hosts []string, err error) {
	if strings.Trim(listEntry.ReplaceAllString(list, ""), ", \t\r\n") != "" {
		return nil, errors.New("its brackets do not match")
	}
	for _, entry := range listEntry.FindAllString(list, -1) {
		names, err := expandEntry(entry)
		if err != nil {
			return nil, err
		}
		if hosts = append(hosts, names...); len(hosts) > maxTasks {
			return nil, errTooManyHosts
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("it names no host")
	}
	return hosts, nil
}

func expandEntry(entry string) (names []string, err error) {
	prefix, rest, found := strings.Cut(entry, "[")
	if !found {
		return []string{entry}, nil
	}
	ranges, rest, _ := strings.Cut(rest, "]")
	suffixes, err := expandEntry(rest)
	if err != nil {
		return nil, err
	}
	for part := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(strings.ReplaceAll(part, " ", ""), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 32)
		last, lastErr := strconv.ParseUint(to, 10, 32)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, fmt.Errorf("%s is not a number or a range such as 01-16", config.Quote(part))
		}
		for n := first; n <= last; n++ {
			for _, suffix := range suffixes {
				names = append(names, fmt.Sprintf("%s%0*d%s", prefix, len(from), n, suffix))
			}
			if len(names) > maxTasks {
				return nil, errTooManyHosts
			}
		}
	}
	return names, nil
}

// foldHosts undoes expandHosts, but for the order.
func foldHosts(hosts []string) string {
	var stems []string
	numbers := map[string][]string{}
	for _, host := range hosts {
		stem, number := host+",", "" // the comma keeps node apart from node1
		if parts := numbered.FindStringSubmatch(host); parts != nil {
			stem, number = parts[1], parts[2]
		}
		if numbers[stem] == nil {
			stems = append(stems, stem)
		}
		numbers[stem] = append(numbers[stem], number)
	}
	for i, stem := range stems {
		if ranges := foldNumbers(numbers[stem]); strings.ContainsAny(ranges, ",-") {
			stems[i] += "[" + ranges + "]"
		} else {
			stems[i] = strings.TrimSuffix(stem, ",") + ranges
		}
	}
	return strings.Join(stems, ",")
}

func foldNumbers(numbers []string) string {
	slices.SortFunc(numbers, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	numbers = slices.Compact(numbers)
	var ranges []string
	for len(numbers) > 0 {
		first, _ := strconv.Atoi(numbers[0])
		run := 1
		for run < len(numbers) && numbers[run] == fmt.Sprintf("%0*d", len(numbers[0]), first+run) {
			run++
		}
		if ranges = append(ranges, numbers[0]); run > 1 {
			ranges[len(ranges)-1] += "-" + numbers[run-1]
		}
		numbers = numbers[run:]
	}
	return strings.Join(ranges, ",")
}

// hostName makes a peer's name safe to paste into a command line.
func hostName(claimed string) string {
	return cmp.Or(notInName.ReplaceAllString(fmt.Sprintf("%.64s", claimed), "_"), "unnamed")
}
