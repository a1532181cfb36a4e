package node

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/shard"
)

// A member's part in a backup of its cluster. The node that takes the backup holds each member,
// has it cut some shards, reads their files, and lets it go.
var (
	holdMember    = shard.Define[holdRequest, shard.None](0x0605, shard.ModeRequest, "node.holdMember").Since(shard.Rules2)
	renewHold     = shard.Define[uint64, shard.None](0x0606, shard.ModeRequest, "node.renewHold").Since(shard.Rules2)
	releaseHold   = shard.Define[uint64, shard.None](0x0607, shard.ModeRequest, "node.releaseHold").Since(shard.Rules2)
	pauseWrites   = shard.Define[pauseWritesRequest, indexes](0x0608, shard.ModeRequest, "node.pauseWrites").Since(shard.Rules2)
	cutHeld       = shard.Define[cutRequest, int64](0x0609, shard.ModeRequest, "node.cutHeld").Since(shard.Rules2)
	awaitCaptured = shard.Define[uint64, indexes](0x060a, shard.ModeRequest, "node.awaitCaptured").Since(shard.Rules2)
	readHeld      = shard.Define[heldRange, []byte](0x060b, shard.ModeRequest, "node.readHeld").Since(shard.Rules2)
	sumHeld       = shard.Define[heldRange, backup.Sum](0x060c, shard.ModeRequest, "node.sumHeld").Since(shard.Rules2)
	tellGathering = shard.Define[shard.None, uint64](0x060d, shard.ModeRequest, "node.tellGathering").Since(shard.Rules2)
)

// holdLease ends a hold whose backup has died.
const holdLease = 30 * time.Second

// indexes gives a position in the log of each of some shards.
type indexes = map[shard.ID]uint64

type holdRequest struct {
	Token uint64       `cbor:"1,keyasint"`
	By    shard.NodeID `cbor:"2,keyasint"`
}

type pauseWritesRequest struct {
	By    shard.NodeID  `cbor:"1,keyasint"`
	Limit time.Duration `cbor:"2,keyasint"` // zero ends the pause
}

type cutRequest struct {
	Token uint64  `cbor:"1,keyasint"`
	Goals indexes `cbor:"2,keyasint"` // the shards, and how far each must have applied
	// Within is how long the replicas may take to get there.
	Within time.Duration `cbor:"3,keyasint"`
}

type heldRange struct {
	Token  uint64 `cbor:"1,keyasint"`
	Name   string `cbor:"2,keyasint"` // empty for the encoded cut, which may outgrow one message
	Offset int64  `cbor:"3,keyasint"`
	Size   int64  `cbor:"4,keyasint"`
}

// holds has the one backup that this member is part of.
type holds struct {
	mu      sync.Mutex
	current *hold
}

// hold owns the directory of links and Node.backingUp. holds.mu guards users and ended.
type hold struct {
	holdRequest
	lease *time.Timer
	users int
	ended bool

	cutting  sync.Once
	captured chan struct{} // closed once at or err is set
	at       indexes
	err      error
	stored   chan struct{} // closed once encoded is set
	encoded  []byte
}

// holdMember also checkpoints, which leaves the cut little to do.
func (n *Node) holdMember(ctx context.Context, req *holdRequest) (*shard.None, error) {
	n.endAbandonedHold(ctx)
	var refusal error
	if !await(ctx, Patience, func() (decided bool) { decided, refusal = n.tryHold(req); return decided }) {
		return nil, fault.New(fault.Busy, "node %d is still busy with an earlier backup; try again", n.NodeID())
	} else if refusal != nil {
		return nil, refusal
	}
	return &shard.None{}, n.driver.Checkpoint(ctx)
}

// endAbandonedHold spares a new backup the wait for the lease of one that has died.
func (n *Node) endAbandonedHold(ctx context.Context) {
	n.holds.mu.Lock()
	h := n.holds.current
	n.holds.mu.Unlock()
	if h == nil {
		return
	}
	if token, err := callNode(ctx, n, h.By, tellGathering, &shard.None{}); err != nil || *token != h.Token {
		n.endHoldIf(func(now *hold) bool { return now == h })
	}
}

func (n *Node) tellGathering(context.Context, *shard.None) (*uint64, error) {
	return new(n.gathering.Load()), nil
}

// tryHold decides nothing while an earlier hold is ending.
func (n *Node) tryHold(req *holdRequest) (decided bool, refusal error) {
	n.holds.mu.Lock()
	defer n.holds.mu.Unlock()
	if h := n.holds.current; h != nil {
		return !h.ended, fault.New(fault.PolicyViolation, "a backup through node %d is already under way", h.By)
	}
	if !n.backingUp.CompareAndSwap(false, true) {
		return true, errBackingUp
	}
	h := &hold{holdRequest: *req, captured: make(chan struct{}), stored: make(chan struct{})}
	h.lease = time.AfterFunc(holdLease, func() { n.endHoldIf(func(now *hold) bool { return now == h }) })
	n.holds.current = h
	return true, nil
}

// useHold renews a hold, and keeps its files until leaveHold.
func (n *Node) useHold(token uint64) (*hold, error) {
	n.holds.mu.Lock()
	defer n.holds.mu.Unlock()
	h := n.holds.current
	if h == nil || h.Token != token || h.ended {
		return nil, fault.New(fault.Busy, "node %d has restarted or lost touch since the backup began; take it again", n.NodeID())
	}
	h.users++
	h.lease.Reset(holdLease)
	return h, nil
}

func (n *Node) leaveHold(h *hold) {
	n.holds.mu.Lock()
	h.users--
	last := h.ended && h.users == 0
	n.holds.mu.Unlock()
	if !last || n.life.Err() != nil { // A closed node no longer owns its directory.
		return
	}
	if err := n.removeBackupLinks(); err != nil {
		n.log.Warn("a backup's links keep their disk space until the next backup or start", "error", err)
	}
	n.holds.mu.Lock()
	defer n.holds.mu.Unlock()
	n.holds.current = nil
	n.backingUp.Store(false)
}

func (n *Node) endHoldIf(matches func(*hold) bool) {
	n.holds.mu.Lock()
	h := n.holds.current
	if h == nil || h.ended || !matches(h) {
		n.holds.mu.Unlock()
		return
	}
	h.ended = true
	h.users++
	h.lease.Stop()
	n.holds.mu.Unlock()
	n.leaveHold(h)
}

func (n *Node) renewHold(_ context.Context, token *uint64) (*shard.None, error) {
	h, err := n.useHold(*token)
	if err == nil {
		n.leaveHold(h)
	}
	return &shard.None{}, err
}

func (n *Node) releaseHold(_ context.Context, token *uint64) (*shard.None, error) {
	n.endHoldIf(func(h *hold) bool { return h.Token == *token })
	return &shard.None{}, nil
}

// pauseWrites returns where the shards that this node leads have come to rest.
func (n *Node) pauseWrites(ctx context.Context, req *pauseWritesRequest) (*indexes, error) {
	at := indexes{}
	if err := n.driver.Pause(ctx, req.By, min(req.Limit, pauseMax)); err != nil || req.Limit == 0 {
		return &at, err
	}
	for _, r := range n.driver.Replicas() {
		if status := r.Status(); status.Leading {
			at[r.Spec().ID] = status.Applied
		}
	}
	return &at, nil
}

// cutHeld cuts and checks some shards, and returns the size of the encoded cut.
func (n *Node) cutHeld(ctx context.Context, req *cutRequest) (*int64, error) {
	h, err := n.useHold(req.Token)
	if err != nil {
		return nil, err
	}
	defer n.leaveHold(h)
	encoded, err := n.cutAt(ctx, req, func(at indexes) { h.capture(at, nil) })
	if err != nil {
		h.capture(nil, err)
		return nil, err
	}
	h.encoded = encoded
	close(h.stored)
	return new(int64(len(encoded))), nil
}

func (h *hold) capture(at indexes, err error) {
	h.cutting.Do(func() {
		h.at, h.err = at, err
		close(h.captured)
	})
}

func (n *Node) cutAt(ctx context.Context, req *cutRequest, captured func(indexes)) ([]byte, error) {
	if err := n.removeBackupLinks(); err != nil {
		return nil, err
	}
	ids, giveUp := make([]shard.ID, 0, len(req.Goals)), time.Now().Add(req.Within)
	for id, goal := range req.Goals {
		reached := func() bool {
			r := n.driver.Replica(id)
			return r != nil && r.Status().Applied >= goal
		}
		if !await(ctx, time.Until(giveUp), reached) {
			return nil, fault.New(fault.Timeout, "node %d is too far behind the leader of shard %d", n.NodeID(), id)
		}
		ids = append(ids, id)
	}
	// A cut that was given up would go on making links after they had been removed.
	cut, err := n.driver.CutShards(n.life, n.linkDir(), ids, captured)
	if fault.CodeOf(err) == fault.UnknownShard {
		return nil, errMoving
	} else if err != nil {
		return nil, err
	}
	if err := n.checkCut(ctx, n.linkDir(), cut); err != nil {
		return nil, err
	}
	return shard.Marshal(cut)
}

// awaitCaptured returns as soon as cutHeld has fixed the shards' states.
func (n *Node) awaitCaptured(ctx context.Context, token *uint64) (*indexes, error) {
	h, err := n.useHold(*token)
	if err != nil {
		return nil, err
	}
	n.leaveHold(h)
	select {
	case <-h.captured:
		return &h.at, h.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (n *Node) readHeld(ctx context.Context, req *heldRange) (*[]byte, error) {
	h, err := n.useRange(req)
	if err != nil {
		return nil, err
	}
	defer n.leaveHold(h)
	if req.Name == "" {
		rest := h.encoded[min(req.Offset, int64(len(h.encoded))):]
		return new(rest[:min(len(rest), backup.ChunkBytes)]), nil
	}
	data, err := linkedFiles{n}.Read(ctx, 0, req.Name, req.Offset, min(req.Size, backup.ChunkBytes))
	return &data, err
}

func (n *Node) sumHeld(ctx context.Context, req *heldRange) (*backup.Sum, error) {
	h, err := n.useRange(req)
	if err != nil {
		return nil, err
	}
	defer n.leaveHold(h)
	sum, err := linkedFiles{n}.Sum(ctx, 0, req.Name, req.Size)
	return &sum, err
}

// useRange is useHold for a part of a finished cut.
func (n *Node) useRange(req *heldRange) (*hold, error) {
	h, err := n.useHold(req.Token)
	if err != nil {
		return nil, err
	}
	select {
	case <-h.stored:
		if req.Offset >= 0 && req.Size >= 0 && (req.Name == "" || filepath.IsLocal(req.Name)) {
			return h, nil
		}
	default:
	}
	n.leaveHold(h)
	return nil, fault.New(fault.InvalidRequest, "the backup on node %d has no bytes at %d of %q", n.NodeID(), req.Offset, req.Name)
}
