package route

// What a sender needs of its router to deal with a slow route, besides Shun.

// SlowerPeerMbps returns the speed of a route's far end if that is the slower end, or else zero.
func (r *Router) SlowerPeerMbps(route Route) int {
	if there := r.config.PeerRails[route.Remote].SpeedMbps; there < r.config.Describe(route.Local).SpeedMbps {
		return there
	}
	return 0
}

// KeepPrimary precedes a Reset after which the primary path is to take the same route again.
func (r *Router) KeepPrimary() { r.next = r.choice.factsOf(r.primary) }
