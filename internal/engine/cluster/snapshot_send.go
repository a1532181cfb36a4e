package cluster

import (
	"context"
	"net"
	"path/filepath"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// copiersMax snapshots go to one peer at a time.
const copiersMax = 4

type copyJob struct {
	replica *replica
	leader  *leaderState
	offer   offer
}

// copyTo queues a snapshot for a member, unless one is on its way or has just failed.
func (r *replica) copyTo(id replicaID) {
	d, p := r.d, r.d.peers[id.node()]
	if r.leader == nil || r.leader.follower(id).copying {
		return
	}
	f := r.leader.follower(id)
	m, _ := r.config.on(id.node())
	if m.ID != id || p == nil || !p.alive || d.closed || d.ticks < f.copyAt {
		r.node.ReportSnapshot(uint64(id), raft.SnapshotFailure)
		return
	}
	f.copying = true
	job := copyJob{r, r.leader, offer{Spec: r.spec, To: m, Term: r.hard.term, Whole: f.whole}}
	if p.copies = append(p.copies, job); r.spec.ID == shard.MetaID { // The rest are refused until it has arrived.
		last := len(p.copies) - 1
		p.copies[0], p.copies[last] = job, p.copies[0]
	}
	if p.copiers < copiersMax {
		p.copiers++
		d.network.Go(p.runCopier)
	}
}

func (p *peer) runCopier() {
	d := p.d
	d.mu.Lock()
	defer d.unlock()
	for len(p.copies) > 0 {
		job := p.copies[0]
		p.copies = p.copies[1:]
		var sent manifest
		err := error(fault.NoLeader)
		if session, address := p.session, p.address; p.alive && job.replica.leader == job.leader {
			d.unlock()
			sent, err = d.sendSnapshot(session, address, job)
			d.mu.Lock()
		}
		job.finish(sent, err)
	}
	p.copiers--
}

// finish tells Raft how the snapshot went. The caller holds d.mu.
func (job copyJob) finish(sent manifest, err error) {
	r, d, to := job.replica, job.replica.d, job.offer.To.ID
	if r.leader != job.leader {
		return
	}
	defer r.recoverPanic()
	f := r.leader.follower(to)
	f.copying, f.copyAt = false, d.ticks+2
	if r.wake(); err != nil {
		if fault.CodeOf(err) == fault.DiskFull {
			f.copyAt = d.ticks + offerTicks
		} else if !fault.Retriable(err) && d.alive(to.node()) {
			d.cfg.Log.Warn("a snapshot failed", "shard", r.spec.String(), "node", to.node(), "error", err)
			f.copyAt, f.whole = d.ticks+electionTicks, f.whole || sent.Delta && fault.CodeOf(err) == fault.Damaged
		}
		r.node.ReportSnapshot(uint64(to), raft.SnapshotFailure)
		return
	}
	f.whole = false
	d.stats.SnapshotsSent++
	for _, part := range sent.Parts {
		d.stats.SnapshotBytesSent += uint64(part.Size)
	}
	// The follower's verdict says all that its acknowledgement would.
	r.step(&pb.Message{Type: pb.MsgAppResp.Enum(), From: new(uint64(to)), To: new(uint64(r.id)), Term: &job.offer.Term, Index: &sent.Saved.Index})
	if r.node != nil {
		r.node.ReportSnapshot(uint64(to), raft.SnapshotFinish)
	}
}

func (d *Driver) sendSnapshot(ctx context.Context, address string, job copyJob) (m manifest, err error) {
	conn, _, err := connect(ctx, d.cfg.Dial, address, d.hello(laneSnapshot, job.offer.To.ID.node()))
	if err != nil {
		return m, fault.New(fault.NoLeader, "%v", err)
	}
	defer conn.Close()
	defer closeWith(ctx, conn)()
	if job.offer.Bytes, err = d.shardBytes(job.offer.Spec); err != nil {
		return m, err
	}
	if err := writeValue(conn, job.offer); err != nil {
		return m, err
	}
	accepted, err := readVerdict(conn)
	if err != nil {
		return m, err
	}
	dir, err := d.newScratch()
	if err != nil {
		return m, err
	}
	defer d.dropScratch(dir)
	if m, err = job.replica.prepareSnapshot(ctx, dir, accepted.Base); err != nil {
		return m, err
	}
	if err := job.replica.checkParts(ctx, dir, m); err != nil {
		return m, err
	}
	if accepted.BytesMax != nil && m.bytes > *accepted.BytesMax {
		return m, errNoRoom(job.offer.To.ID.node(), job.offer.Spec)
	}
	// An entry of a later term would mean that the offer's term is over.
	if m.Saved.Term > job.offer.Term {
		return m, fault.NotLeader
	}
	if err := writeValue(conn, m); err != nil {
		return m, err
	}
	var buf []byte
	for _, part := range m.Parts {
		if buf, err = d.sendPart(ctx, conn, buf, dir, part); err != nil {
			return m, err
		}
	}
	_, err = readVerdict(conn)
	return m, err
}

func readVerdict(conn net.Conn) (v verdict, err error) {
	if err := readValue(conn, &v, frameBytesMax); err != nil {
		return v, err
	}
	return v, v.err()
}

func (r *replica) prepareSnapshot(ctx context.Context, dir string, base []byte) (m manifest, err error) {
	var files []shard.File
	if m.Saved, files, err = r.d.pin(ctx, r.spec, dir); err != nil {
		return m, err
	}
	for _, f := range files {
		m.bytes += f.Size
	}
	if s, ok := r.machine.(shard.Snapshotter); ok && len(base) > 0 {
		delta, err := s.SnapshotDelta(dir, m.Saved.State, base)
		if err != nil {
			r.d.cfg.Log.Warn("sending a whole copy in place of a delta", "shard", r.spec.String(), "error", err)
		} else if delta != nil {
			m.Parts, m.Note, m.Delta = delta.Parts, delta.Note, true
			return m, nil
		}
	}
	for _, f := range files {
		m.Parts = append(m.Parts, shard.Part{Name: f.Name, Size: f.Size})
	}
	return m, nil
}

func (d *Driver) sendPart(ctx context.Context, conn net.Conn, buf []byte, dir string, part shard.Part) ([]byte, error) {
	f, err := vfs.Open(d.cfg.FS, filepath.Join(dir, filepath.FromSlash(part.Name)))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for sent := int64(0); sent < part.Size; sent += chunkBytes {
		n := int(min(chunkBytes, part.Size-sent))
		if cap(buf) < frameHeaderBytes+n {
			buf = make([]byte, frameHeaderBytes+n)
		}
		buf = buf[:frameHeaderBytes+n]
		if err = d.throttle.WaitN(ctx, n); err == nil {
			err = vfs.ReadFull(f, buf[frameHeaderBytes:], part.Offset+sent)
		}
		if err == nil {
			err = writeFrame(conn, buf)
		}
		if err != nil {
			return nil, err
		}
	}
	return buf, nil
}
