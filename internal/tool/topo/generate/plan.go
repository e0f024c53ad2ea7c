// Package generate writes topology files: from a hypervisor's true tree, from
// pairs that a user names, or from a cloud's published layout.
package generate

import (
	"fmt"
	"slices"
	"strconv"

	"weft/internal/host/topo"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

// Options are what every source takes.
type Options struct {
	// Library may be empty, and then follows from the GPUs.
	Library topotool.Library
	// Link, if known, stands for links that the machine hides or misreports.
	Link topo.Link
	// Guess allows pairing by bus order, which the file then declares.
	Guess bool
	// Force writes the tree out even where NCCL would find it by itself.
	Force bool
}

// Result is a file, and what its reader should know. The notes are in it too.
type Result struct {
	File  *topo.Element
	Notes []string
}

// plan is a tree with the guest's addresses. A switch or NIC without an id gets an invented one.
type plan struct {
	Options
	notes     []string
	cpus      []*topo.Node
	processor topo.Processor
	affinity  map[int]string // NCCL reads the guest's own cpumap for nodes that are not here
	classes   map[topo.BusID]string
	guest     *topotool.Machine // nil if it has not been seen
	// invented has the new address of each of the hypervisor's switches.
	invented map[topo.BusID]topo.BusID
}

func newPlan(options Options, processor topo.Processor, guest *topotool.Machine) *plan {
	p := &plan{
		Options: options, processor: processor, guest: guest,
		affinity: map[int]string{}, classes: map[topo.BusID]string{}, invented: map[topo.BusID]topo.BusID{},
	}
	if guest != nil {
		for _, d := range guest.Devices {
			p.classes[d.ID] = d.Class
		}
	}
	return p
}

func (p *plan) note(text string) {
	if text = topo.Printable(text); !slices.Contains(p.notes, text) {
		p.notes = append(p.notes, text)
	}
}

// invent takes an address that the guest does not use.
func (p *plan) invent(class string) topo.BusID {
	id := topotool.InventBusID(func(id topo.BusID) bool {
		_, taken := p.classes[id]
		return taken
	})
	p.classes[id] = class
	return id
}

func (p *plan) system() *topo.Element {
	return &topo.Element{Name: "system", Attrs: []topo.Attr{{Key: "version", Value: p.Library.Version()}}}
}

// emptyFile is a file that changes nothing, so that a script may install it all the same.
func (p *plan) emptyFile(why string) (Result, error) {
	file := p.system()
	file.Comments = []string{"No topology file is needed: " + why + "."}
	return Result{File: file, Notes: file.Comments}, nil
}

// write refuses a file that its own check would.
func (p *plan) write() (Result, error) {
	file := p.system()
	for _, cpu := range p.cpus {
		e := file.Add("cpu")
		e.Set("numaid", strconv.Itoa(cpu.NUMA))
		if mask := p.affinity[cpu.NUMA]; mask != "" && topotool.FitsValue(mask) {
			e.Set("affinity", mask)
		}
		e.Attrs = append(e.Attrs, p.processor.Attrs()...)
		p.writeChildren(e, cpu)
	}
	file.Comments = p.notes
	for _, f := range topotool.Check([]byte(topo.Format(file)), p.guest, p.Library).Findings {
		if f.Severity == finding.Problem {
			return Result{}, fmt.Errorf("%s could not use the file: %s", p.Library, f.Title)
		}
	}
	return Result{File: file, Notes: p.notes}, nil
}

// assumed is what NCCL takes an unknown link for.
var assumed = topo.Link{GTs: 8, Width: 16}

func (p *plan) writeChildren(outer *topo.Element, parent *topo.Node) {
	for _, node := range parent.Children {
		e := outer.Add("pci")
		e.Set("busid", string(node.ID))
		e.Set("class", p.classes[node.ID])
		byName, link := node.Kind == topo.NIC && len(node.Names) > 0, node.Link
		// NCCL fills in nothing above a NIC that it finds by name.
		if !link.Known() && (node.Kind == topo.Switch || byName) {
			link = assumed
			p.note("Some links do not report their speed. They are written as 8 GT/s x16, which is NCCL's assumption.")
		}
		if link.Known() {
			e.Set("link_speed", link.Speed())
			e.Set("link_width", strconv.Itoa(link.Width))
		}
		if byName {
			e.Add("nic").Add("net").Set("name", node.Names[0])
		}
		p.writeChildren(e, node)
		for _, peer := range node.Linked {
			if target, kept := p.invented[peer]; kept {
				e.Add("pcilink").Set("target", string(target))
			}
		}
	}
}
