package cluster

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// askTicks pass between a survivor's rounds of asking the others.
	askTicks = 3
	// graceTicks is how long a survivor listens for others that it does not know of.
	graceTicks = 2 * electionTicks
	// inventoryPatience bounds one exchange, in units of helloTimeout.
	inventoryPatience = 6
	// lostDisksMax keeps a hello within its limit. Further ones that peers name are not passed on.
	lostDisksMax = 4096
)

// recoveryState is guarded by d.mu, but for lostDisks, which only changes under it.
type recoveryState struct {
	file      recoveryFile
	waiting   error                   // why a pending recovery has not taken effect
	callers   map[shard.NodeID]string // the survivors that have asked this one
	returned  shard.NodeID            // one that was declared lost, and has called
	lostDisks atomic.Pointer[[]shard.DiskID]
	expelled  error
}

func (d *Driver) loadRecovery() (err error) {
	s := &d.recovery
	s.file, err = readRecoveryFile(d.cfg.Config)
	s.callers = map[shard.NodeID]string{}
	s.lostDisks.Store(new(s.file.LostDisks))
	if s.file.Pending != nil {
		s.waiting = d.errWaiting("it is looking for the other survivors")
	}
	return err
}

func (d *Driver) errWaiting(why string) error {
	return fault.New(fault.NoLeader, "node %d is recovering from the loss of nodes %v: %s", d.cfg.NodeID, d.recovery.file.Pending.Lost, why)
}

// Recovering says why this node waits for a recovery to take effect, or returns nil.
func (d *Driver) Recovering() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.recovery.waiting
}

// admitSurvivor refuses a peer while either side waits for a recovery or was lost in one. It is
// for both ends of a connection, and learns of the lost disks that the peer knows.
func (d *Driver) admitSurvivor(h hello) *fault.Error {
	d.mu.Lock()
	defer d.unlock()
	s := &d.recovery
	if known := *s.lostDisks.Load(); !isSubset(h.LostDisks, known) && len(known)+len(h.LostDisks) <= lostDisksMax {
		s.lostDisks.Store(new(sortedSet(slices.Concat(known, h.LostDisks))))
	}
	switch lost := *s.lostDisks.Load(); {
	case slices.Contains(lost, d.diskID):
		d.expel()
		return fault.From(s.expelled)
	case slices.Contains(lost, h.Disk):
		return errLost(h.From)
	case s.waiting != nil && slices.Contains(s.file.Pending.LostDisks, h.Disk):
		s.returned = h.From
		if h.Lane != laneRecovery {
			return fault.From(s.waiting)
		}
	case s.waiting != nil && h.Lane != laneRecovery:
		return fault.From(s.waiting)
	case s.waiting != nil:
		s.callers[h.From] = h.Address
	}
	return nil
}

func errLost(node shard.NodeID) *fault.Error {
	return fault.New(fault.NodeRemoved, "node %d was declared lost, and the cluster has recovered without it. Its data is left as it "+
		"was; to add it again, start it on an empty directory with --join", node)
}

// expel ends this node's part in every group, so that lost nodes that return together cannot
// go on as a second cluster. The caller holds d.mu.
func (d *Driver) expel() {
	if d.recovery.expelled == nil {
		d.recovery.expelled = errLost(d.cfg.NodeID)
		for _, r := range d.replicas.Sorted() {
			r.resign()
			r.abandon(0)
			r.node, r.lead = nil, 0
		}
		if d.cfg.Expelled != nil {
			d.cfg.Expelled(d.recovery.expelled)
		}
	}
}

// dialRaft opens the Raft lane, unless a recovery forbids it.
func (d *Driver) dialRaft(ctx context.Context, address string, to shard.NodeID) (net.Conn, error) {
	if d.Recovering() != nil {
		return nil, errors.New("this node is recovering")
	}
	conn, answer, err := connect(ctx, d.cfg.Dial, address, d.hello(laneRaft, to))
	if err != nil && !errors.Is(err, fault.NodeRemoved) {
		return nil, err
	}
	if refusal := d.admitSurvivor(answer); refusal != nil && err == nil {
		conn.Close()
		return nil, refusal
	}
	return conn, err
}

// serveInventory answers a survivor. A node on which Recover has never run gives no inventory.
func (d *Driver) serveInventory(conn net.Conn) {
	d.mu.Lock()
	answer := agreement{Own: d.recovery.file.Pending}
	if done := d.recovery.file.Done; answer.Own == nil && done != nil {
		answer = *done
	}
	d.mu.Unlock()
	_ = writeValue(conn, answer) // The survivor asks again.
}

// agree asks the other survivors until it has all their inventories, and then acts on them.
func (d *Driver) agree(own *Inventory) {
	addresses := map[shard.NodeID][]string{}
	learn := func(id shard.NodeID, address string) {
		if id != own.Node && address != "" && !slices.Contains(own.Lost, id) && !slices.Contains(addresses[id], address) {
			addresses[id] = append(addresses[id], address)
		}
	}
	for id, address := range d.cfg.Founders {
		learn(id, address)
	}
	heard := survivors{own.Node: own}
	for waited := 0; d.pause(askTicks * d.cfg.Tick); waited += askTicks {
		d.mu.Lock()
		for id, address := range d.recovery.callers {
			learn(id, address)
		}
		d.mu.Unlock()
		for _, inv := range heard {
			for id, n := range inv.Nodes {
				learn(id, n.Address)
			}
		}
		var failures map[shard.NodeID]error
		if heard, failures = d.askSurvivors(own, addresses); waited < graceTicks {
			continue
		}
		err := d.actOn(heard, failures)
		if err == nil {
			return
		}
		d.mu.Lock()
		if err = d.errWaiting(err.Error()); err.Error() != d.recovery.waiting.Error() && !d.closed {
			d.cfg.Log.Warn("the recovery cannot go on yet", "error", err)
		}
		d.recovery.waiting = err
		d.mu.Unlock()
	}
}

// askSurvivors returns the inventories that fit this node's own, which is among them, and why each other node gave none.
func (d *Driver) askSurvivors(own *Inventory, addresses map[shard.NodeID][]string) (survivors, map[shard.NodeID]error) {
	heard, failures := survivors{own.Node: own}, map[shard.NodeID]error{}
	ownDigest := own.digest()
	var asking sync.WaitGroup
	var mu sync.Mutex
	for id, known := range addresses {
		asking.Go(func() {
			answer, err := d.askSurvivor(id, known)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				failures[id] = fault.New(fault.NoLeader, "node %d does not answer. Start it, or name it in --lost on every survivor", id)
			case answer.Own == nil, len(answer.Digests) > 0 && !slices.Equal(answer.Own.Lost, own.Lost):
				failures[id] = fault.New(fault.PolicyViolation, "`oncelog cluster recover` has not been run on node %d. Stop it, and run that with the same --lost", id)
			case !slices.Equal(answer.Own.Lost, own.Lost):
				failures[id] = fault.New(fault.PolicyViolation, "node %d was told that nodes %v are lost. Stop the one with the wrong list, and run `oncelog cluster recover` on it again", id, answer.Own.Lost)
			case len(answer.Digests) > 0 && !slices.Contains(answer.Digests, ownDigest):
				failures[id] = fault.New(fault.PolicyViolation, "node %d has recovered without this node. If those nodes were lost again, run `oncelog cluster recover` on it; "+
					"otherwise run that here with --cancel to follow it, or add it to --lost to keep this node's data apart", id)
			default:
				heard[id] = answer.Own
			}
		})
	}
	asking.Wait()
	return heard, failures
}

func (d *Driver) askSurvivor(id shard.NodeID, addresses []string) (answer agreement, err error) {
	ctx, cancel := context.WithTimeout(d.life, inventoryPatience*helloTimeout)
	defer cancel()
	for _, address := range slices.Backward(addresses) {
		conn, theirs, failed := connect(ctx, d.cfg.Dial, address, d.hello(laneRecovery, id))
		if err = failed; errors.Is(err, fault.NodeRemoved) {
			_ = d.admitSurvivor(theirs) // It expels this node if the refusal is meant for it.
		}
		if err == nil {
			defer conn.Close()
			defer closeWith(ctx, conn)()
			return answer, readValue(conn, &answer, frameBytesMax)
		}
	}
	return answer, err
}

// actOn makes the recovery take effect here, if every survivor has been heard.
func (d *Driver) actOn(heard survivors, failures map[shard.NodeID]error) error {
	own := heard[d.cfg.NodeID]
	d.mu.Lock()
	returned := d.recovery.returned
	d.mu.Unlock()
	if returned != 0 {
		return fault.New(fault.PolicyViolation, "node %d is running with its data. Stop this node, and run `oncelog cluster recover` "+
			"with a shorter --lost or with --cancel; or stop that node for good, and restart this one", returned)
	}
	members := heard.members(own.Lost)
	for _, id := range members {
		if failures[id] != nil {
			return failures[id]
		} else if heard[id] == nil {
			return fault.New(fault.NoLeader, "node %d has not called, and its address is not known. Start it", id)
		}
	}
	// A node that is not a member has no say, since the others do not wait for it.
	taking := maps.Clone(heard)
	maps.DeleteFunc(taking, func(id shard.NodeID, _ *Inventory) bool { return !slices.Contains(members, id) })
	return d.force(own, taking)
}
