package main

import (
	"fmt"
	"io"

	"weft/test/internal/softnic"
)

// fault breaks a NIC, and returns the repair.
type fault struct {
	name   string
	strike func(*softnic.NIC) (repair func())
}

var faults = []fault{
	{"link down", func(n *softnic.NIC) func() {
		n.Ports[0].Down()
		return n.Ports[0].Up
	}},
	{"silent loss", func(n *softnic.NIC) func() {
		n.Ports[0].Set(softnic.Cable{Silent: true})
		return func() { n.Ports[0].Set(softnic.Cable{}) }
	}},
	{"reset", func(n *softnic.NIC) func() {
		n.Reset(softnic.FlushCompletions)
		return n.Return
	}},
}

// serve answers each request with one message, until the program ends or asks for something unknown.
func serve(host *softnic.Host, program io.ReadWriteCloser) {
	defer program.Close()
	b := breaker{host: host, repair: func() {}, last: make([]softnic.Counters, len(host.NICs))}
	for request := make([]byte, 16); ; {
		length, err := program.Read(request)
		if err != nil {
			return
		}
		switch string(request[:length]) {
		case "count":
			c := host.Counters()
			_, err = fmt.Fprintln(program, c.Doorbells, c.Completions, c.GPUReads+c.GPUWrites)
		case "break":
			_, err = fmt.Fprintln(program, b.breakBusiest())
		default:
			return
		}
		if err != nil {
			return
		}
	}
}

// breaker keeps one NIC broken. The faults take turns, and so do the two ranks.
type breaker struct {
	host   *softnic.Host
	count  int
	repair func()
	last   []softnic.Counters // at the last fault
}

// breakBusiest repairs the last fault, and strikes the rank's NIC that has sent most since.
func (b *breaker) breakBusiest() (description string) {
	var busiest *softnic.NIC
	most := -1
	for i, n := range b.host.NICs {
		now := n.Counters()
		if sent := now.Since(b.last[i]).Bytes; 2*i/nics == b.count%2 && sent > most {
			busiest, most = n, sent
		}
		b.last[i] = now
	}
	f := faults[b.count%len(faults)]
	b.repair()
	b.repair = f.strike(busiest)
	b.count++
	return fmt.Sprintf("%s of %s", f.name, busiest.Name)
}
