package rdma

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot"
)

const (
	// fullMember is the bit of a partition key without which a port talks only to those that have it.
	fullMember = 0x8000
)

// PartitionKey returns the key at an index of an InfiniBand port's table, or 0.
func PartitionKey(root sysroot.Root, port Port, index int) uint16 {
	if port.LinkLayer != InfiniBand {
		return 0
	}
	return readKey(root, port, index)
}

func readKey(root sysroot.Root, port Port, index int) uint16 {
	return parseKey(root.Text(fmt.Sprintf("%s/pkeys/%d", port.dir(), index)))
}

func parseKey(text string) uint16 {
	key, _ := strconv.ParseUint(text, 0, 16)
	return uint16(key)
}

func partitionOf(key uint16) uint16 { return key &^ fullMember }

func isFullMember(key uint16) bool { return key&fullMember != 0 && partitionOf(key) != 0 }

// readPartitions returns a port's table, by index. Each entry may take a firmware command.
func readPartitions(root sysroot.Root, port Port) map[int]uint16 {
	table := map[int]uint16{}
	for name, text := range root.Texts(port.dir() + "/pkeys") {
		if index, err := strconv.Atoi(name); err == nil {
			table[index] = parseKey(text)
		}
	}
	return table
}

// checkPartitions finds the ports that cannot talk to a port that is set up alike, as those of a job's other hosts are.
func checkPartitions(root sysroot.Root, ports []Choice, index int) []advice.Notice {
	var unfit grouped
	for _, port := range ports {
		var text string
		switch key := readKey(root, port.Port, index); {
		case isFullMember(key) || root.Text(port.dir()+"/pkeys/0") == "": // the table is hidden
			continue
		case partitionOf(key) == 0:
			text = "is empty, so no connection can be made"
		default:
			text = fmt.Sprintf("is %#04x, a limited member, and two limited members cannot talk to each other", key)
		}
		unfit.add(port.Port, advice.Notice{
			Kind: advice.PartitionKey, Text: fmt.Sprintf("entry %d of the partition table, which %s selects, %s", index, config.EnvIBPKey, text),
		})
	}
	notices := unfit.all()
	if len(notices) == 0 {
		notices = mixedPartitions(root, ports, index)
	}
	if len(notices) == 0 {
		return nil
	}
	cure := PartitionCure(root, ports, index)
	for i := range notices {
		notices[i].Cure = cure
	}
	return notices
}

// mixedPartitions is only a warning, as the rails of a network may be partitions of their own.
func mixedPartitions(root sysroot.Root, ports []Choice, index int) []advice.Notice {
	members := map[uint16][]Port{}
	for _, port := range ports {
		if key := PartitionKey(root, port.Port, index); key != 0 {
			members[key] = append(members[key], port.Port)
		}
	}
	if len(members) < 2 {
		return nil
	}
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(members)) {
		keys = append(keys, fmt.Sprintf("%#04x on %s", key, list(members[key])))
	}
	return []advice.Notice{portNotice(advice.Cure{}, "entry %d of the partition table, which %s selects, is %s. Ports of different partitions cannot talk to each other",
		index, config.EnvIBPKey, brief(keys, " and "))}
}

// PartitionCure looks for an entry in which every port is a full member of one partition. Best is
// the one whose key was typed in place of its index. There must be a port.
func PartitionCure(root sysroot.Root, ports []Choice, typed int) advice.Cure {
	table := readPartitions(root, ports[0].Port)
	fit := keep(slices.Sorted(maps.Keys(table)), func(index int) bool {
		return isFullMember(table[index]) && !slices.ContainsFunc(ports, func(p Choice) bool { return readKey(root, p.Port, index) != table[index] })
	})
	if len(fit) == 0 {
		return advice.Do("Have the subnet manager make every port a full member of one partition, at the same index, or leave the other ports out of " + config.EnvIBHCA)
	}
	best := fit[max(slices.IndexFunc(fit, func(index int) bool { return int(partitionOf(table[index])) == typed&^fullMember }), 0)]
	return advice.Set(config.EnvIBPKey, strconv.Itoa(best)).Between("", fmt.Sprintf(" (the entry that holds %#04x)", table[best]))
}
