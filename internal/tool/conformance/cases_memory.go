package conformance

import "weft/internal/tool/nccl"

var memoryCases = []Case{
	pair("repeated-registration", "A range registered many times, on one comm or several, lasts until its last deregMr.", repeatedRegistration),
	pair("overlapping-registration", "Overlapping and nested ranges are registered and released independently.", overlappingRegistration),
	pair("unaligned-registration", "Neither the address nor the size of a range need be aligned.", unalignedRegistration),
	pair("reused-address", "An address that was released and mapped anew is registered anew.", reusedAddress),
}

// carryIn moves and verifies the plan's messages through memory that the caller has registered.
func (l *link) carryIn(arena []byte, region nccl.Region, messages plan) {
	f := l.flowIn(arena, region, messages)
	l.r.drive(f)
	f.release()
}

func repeatedRegistration(r *rank) {
	pool := r.allocate(sample.footprint()).Bytes()
	links := []*link{r.linkFrom(0), r.linkFrom(1), r.linkFrom(0)}
	regions := make([][3]nccl.Region, len(links))
	for i, l := range links {
		regions[i] = [3]nccl.Region{l.register(pool), l.register(pool), l.register(pool)}
	}
	for i, l := range links {
		for _, region := range regions[i] {
			l.carryIn(pool, region, sample)
			l.deregister(region)
		}
		l.close()
	}
}

func overlappingRegistration(r *rank) {
	unit := sample.footprint()
	pool := r.allocate(4 * unit).Bytes()
	ranges := [][]byte{pool[:unit], pool[:2*unit], pool[unit : 3*unit], pool, pool[unit+unit/2 : 3*unit], pool[3*unit:]}
	l := r.link()
	regions := make([]nccl.Region, len(ranges))
	for i, data := range ranges {
		regions[i] = l.register(data)
	}
	for oldest := range ranges {
		for i := oldest; i < len(ranges); i++ {
			l.carryIn(ranges[i][len(ranges[i])-unit:], regions[i], sample)
		}
		l.deregister(regions[oldest])
	}
	l.close()
}

func unalignedRegistration(r *rank) {
	l := r.link()
	for _, size := range []int{1, 4095, 4097, 300*kib + 1} {
		for _, skew := range []int{1, 4095} {
			// The registered range is the message and not a byte more; the ends are skewed differently.
			messages := exact(size)
			memory, err := nccl.Alloc(skew + r.id + messages.footprint())
			r.must(err)
			arena := memory.Bytes()[skew+r.id:]
			region := l.register(arena[:size])
			l.carryIn(arena, region, messages)
			l.deregister(region)
		}
	}
	l.close()
}

func reusedAddress(r *rank) {
	l := r.link()
	memory := r.allocate(sample.footprint())
	for range 4 {
		region := l.register(memory.Bytes())
		l.carryIn(memory.Bytes(), region, sample)
		l.deregister(region)
		r.must(memory.Renew())
	}
	l.close()
}
