package cluster

import (
	"context"
	"net"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

func (d *Driver) receiveSnapshot(conn net.Conn, from shard.NodeID) {
	var o offer
	if readValue(conn, &o, helloBytesMax) != nil {
		return
	}
	ctx, err := d.admitSnapshot(from, o)
	if err == nil {
		stop := closeWith(ctx, conn)
		err = d.takeSnapshot(ctx, conn, o)
		stop()
		d.mu.Lock()
		delete(d.receiving, o.Spec.ID)
		d.mu.Unlock()
	}
	_ = writeValue(conn, verdict{Refusal: fault.From(err)}) // Without it the leader tries again.
}

// admitSnapshot returns a context that ends if the sender goes down.
func (d *Driver) admitSnapshot(from shard.NodeID, o offer) (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch id := o.Spec.ID; {
	case !d.alive(from) || d.receiving[id] || d.storageErr() != nil:
		return nil, fault.New(fault.Busy, "node %d cannot take a snapshot now", d.cfg.NodeID)
	case id != shard.MetaID && d.plans[id] == nil:
		return nil, fault.New(fault.Busy, "node %d has not heard of %s yet", d.cfg.NodeID, o.Spec)
	}
	if err := d.checkOffer(o); err != nil {
		return nil, err
	}
	d.receiving[o.Spec.ID] = true
	return d.peers[from].session, nil
}

// checkOffer refuses a snapshot that would bring a spent replica back. A replica must be in the
// offer's term, or an older leader could undo what it confirms. The caller holds d.mu.
func (d *Driver) checkOffer(o offer) error {
	r := d.replica(o.Spec.ID)
	switch {
	case o.To.ID.node() != d.cfg.NodeID || o.To.Disk != d.diskID || d.disk.retired(o.Spec.ID, o.To.ID):
	case r != nil && (r.id > o.To.ID || r.id == o.To.ID && (r.node == nil || r.hard.term != o.Term)):
	default:
		return o.Spec.Check()
	}
	return fault.New(fault.NotLeader, "the snapshot of %s is for another replica or term than node %d has", o.Spec, d.cfg.NodeID)
}

func (d *Driver) takeSnapshot(ctx context.Context, conn net.Conn, o offer) (err error) {
	bytesMax, err := d.roomFor(o)
	if err != nil {
		return err
	}
	defer func() {
		// The new copy fits, but not beside the old one. That goes first, if the others can spare it.
		if engine.IsDiskFull(err) && o.Spec.Dir != "" && d.full(d.cfg.NodeID) {
			_ = d.Rebuild(o.Spec.ID, err)
		}
	}()
	scratch, err := d.newScratch()
	if err != nil {
		return err
	}
	keep := false
	defer func() {
		if !keep {
			d.dropScratch(scratch)
		}
	}()
	ownDir, partsDir := filepath.Join(scratch, "own"), filepath.Join(scratch, "parts")
	merger, own, base := d.describeBase(ctx, o, ownDir)
	var m manifest
	if err := writeValue(conn, verdict{Base: base, BytesMax: &bytesMax}); err != nil {
		return err
	}
	if err := readValue(conn, &m, frameBytesMax); err != nil {
		return err
	}
	if m.Saved.Spec != o.Spec || m.Delta && merger == nil {
		return codec.ErrMalformed
	}
	if err := d.receiveParts(conn, partsDir, m.Parts); err != nil {
		return err
	}
	staged := partsDir
	if m.Delta {
		staged = ownDir
		if m.Saved.State, err = merger.SnapshotMerge(ownDir, own, partsDir, m.Saved.State, m.Note); err != nil {
			return fault.New(fault.Damaged, "merge a snapshot of %s: %v", o.Spec, err)
		}
	}
	if o.Spec.Dir == "" {
		staged = ""
	} else if err := d.syncTree(staged); err != nil {
		return err
	}
	keep, err = d.install(ctx, o, m, staged)
	return err
}

// describeBase pins what this node has of the shard, if the machine can build on it.
func (d *Driver) describeBase(ctx context.Context, o offer, dir string) (merger shard.Snapshotter, state, base []byte) {
	r := d.replica(o.Spec.ID)
	if r == nil || r.id != o.To.ID || o.Whole {
		return nil, nil, nil
	}
	merger, ok := r.machine.(shard.Snapshotter)
	if !ok || d.cfg.FS.MkdirAll(dir) != nil {
		return nil, nil, nil
	}
	saved, _, err := d.pin(ctx, r.spec, dir)
	if err == nil {
		base, err = merger.SnapshotBase(saved.State)
	}
	if err != nil {
		return nil, nil, nil
	}
	return merger, saved.State, base
}

func (d *Driver) receiveParts(conn net.Conn, dir string, parts []shard.Part) error {
	if err := d.cfg.FS.MkdirAll(dir); err != nil {
		return err
	}
	for _, part := range parts {
		name := filepath.FromSlash(part.Name)
		if !filepath.IsLocal(name) {
			return codec.ErrMalformed
		}
		path := filepath.Join(dir, name)
		if err := d.cfg.FS.MkdirAll(filepath.Dir(path)); err != nil {
			return err
		}
		if err := d.receiveFile(conn, path, part.Size); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) receiveFile(conn net.Conn, path string, size int64) error {
	f, err := vfs.Create(d.cfg.FS, path)
	if err != nil {
		return err
	}
	defer f.Close()
	var chunk []byte
	for off := int64(0); off < size; off += int64(len(chunk)) {
		if chunk, err = readFrame(conn, chunk, int(min(chunkBytes, size-off))); err != nil {
			return err
		}
		if _, err := f.WriteAt(chunk, off); err != nil {
			return err
		}
		f.StartWriteback(off, int64(len(chunk))) // One huge sync would stall the journal's.
	}
	return f.Sync()
}

// install replaces or creates the replica, much as a restart would. It returns nil only if the
// replica durably has the snapshot's index, and says whether a checkpoint may still name staged.
func (d *Driver) install(ctx context.Context, o offer, m manifest, staged string) (named bool, err error) {
	theirs, err := decodeSavedRaft(m.Saved)
	if err != nil {
		return false, err
	}
	if !theirs.Config.has(o.To.ID) {
		return false, fault.New(fault.NotLeader, "the snapshot of %s does not list this replica", o.Spec)
	}
	if err := d.adoptRules(theirs.Rules); err != nil {
		return false, err
	}
	s := savedRaft{Self: o.To.ID, Config: theirs.Config, Term: o.Term, Commit: m.Saved.Index, Rules: theirs.Rules, Founders: theirs.Founders}
	if staged != "" {
		s.Staged = filepath.Base(filepath.Dir(staged)) + "/" + filepath.Base(staged)
	}
	if err := d.lockMembers(); err != nil {
		return false, err
	}
	defer d.membersMu.Unlock()

	old, needed, err := d.freeze(o, m.Saved, &s)
	if err != nil || !needed {
		return false, err
	}
	m.Saved.Raft = encode(s)
	extents, err := d.record(ctx, old, m.Saved, s)
	if err != nil {
		return d.journal.Err() != nil, err
	}
	err = d.activate([]*engine.Extent{extents}, []engine.Saved{m.Saved})
	if err == nil {
		err = d.replica(o.Spec.ID).failure()
	}
	if err == nil {
		d.mu.Lock()
		d.stats.SnapshotsInstalled++
		d.stats.DeltasInstalled += bit(m.Delta)
		d.mu.Unlock()
	}
	return err != nil, err
}

// freeze applies Raft's rules for a snapshot. If it is needed, the old replica stops taking
// part, and s gets its vote.
func (d *Driver) freeze(o offer, saved engine.Saved, s *savedRaft) (old *replica, needed bool, err error) {
	d.mu.Lock()
	defer d.unlock()
	if err := d.checkOffer(o); err != nil {
		return nil, false, err
	}
	if old = d.replica(o.Spec.ID); old == nil || old.id != o.To.ID {
		return old, true, nil
	}
	// A log that has the snapshot's last entry may go on with entries that were acknowledged.
	term, _ := old.log.Term(saved.Index)
	needed = saved.Index > old.hard.commit && term != saved.Term
	old.frozen, s.Vote = needed, old.hard.vote
	if err := d.awaitDurable(old.written, false); err != nil {
		old.frozen = false
		return nil, false, err
	}
	return old, needed, nil
}

// record makes the snapshot the shard's checkpoint, and closes the old replica.
func (d *Driver) record(ctx context.Context, old *replica, saved engine.Saved, s savedRaft) (*engine.Extent, error) {
	if old != nil && old.id == s.Self {
		err := d.checkpointer.Overwrite(ctx, old.extent, saved)
		d.mu.Lock()
		if old.frozen = err == nil; old.frozen {
			old.end(old.errNotLeader())
		}
		d.unlock()
		if err != nil {
			return nil, err
		}
		if err := closeMachines([]*replica{old}); err != nil {
			d.cfg.Log.Warn("a replaced replica did not close cleanly", "error", err)
		}
		return old.extent, nil
	}
	if old != nil {
		if err := d.retire([]*replica{old}); err != nil {
			return nil, err
		}
	}
	extents, err := d.checkpointer.Create([]engine.Saved{saved})
	if err != nil {
		return nil, err
	}
	return extents[0], nil
}
