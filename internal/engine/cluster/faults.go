package cluster

import "time"

// Faults lets a simulation do to a node what a connection alone cannot.
type Faults interface {
	// Delays says when one of a group's messages arrives: never if there are none, and
	// more than once if there are several. It is called with the driver's lock held.
	Delays() []time.Duration
	// Paused stops the node's ticks, as if its process were stopped.
	Paused() bool
}

// injectFaults reports whether a simulation has taken over a message's delivery.
func (d *Driver) injectFaults(p *peer, m message) bool {
	if d.cfg.Faults == nil || m.kind == kindPing || m.kind == kindAnnounce {
		return false
	}
	onTime := false
	for _, delay := range d.cfg.Faults.Delays() {
		if delay == 0 {
			onTime = true
			continue
		}
		copies, _ := decodeMessages(nil, m.appendTo(nil)) // It was decoded once already.
		d.network.Go(func() {
			if d.pause(delay) {
				d.mu.Lock()
				defer d.unlock()
				d.receive(p, copies[0])
			}
		})
	}
	return !onTime
}
