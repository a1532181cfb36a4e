package segment

import "github.com/oncelog/oncelog/internal/base/vfs"

// handover is a full buffer that a goroutine of the pool writes to the active segment, so that
// Append need not. A log has at most one, and readers see its batches in memory until it is finished.
type handover struct {
	segment *segment
	buffer  *buffer
	pos     int64
	end     Mark

	mu   vfs.Mutex // held through the write, and taken after Log.mu
	over bool      // it has been written or withdrawn
}

// write does the write, or waits for the one under way. After a failure it may be called again.
func (h *handover) write() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.over {
		err = h.segment.log.write(h.pos, h.buffer.data)
		h.over = err == nil
	}
	return err
}

// handOver gives the buffer away, and reports whether it could.
func (l *Log) handOver() bool {
	p := l.pool
	size := int64(cap(l.buffer.bytes()))
	if size == 0 || l.handed != nil || p.opts.FlushAfter < 0 {
		return false
	}
	if p.handedBytes.Add(size) > int64(p.opts.BufferBytesMax/4) {
		p.handedBytes.Add(-size)
		return false
	}
	p.bufferBytes.Add(-size)
	s := l.active()
	h := &handover{segment: s, buffer: l.buffer, pos: s.written.Pos, end: s.End}
	l.handed, l.buffer, l.gathered = h, nil, len(h.buffer.data)
	p.handing.Go(func() { l.writeHanded(h) })
	return true
}

// writeHanded leaves a failure for the next append or checkpoint to meet.
func (l *Log) writeHanded(h *handover) {
	l.pool.writers <- struct{}{}
	err := h.write()
	<-l.pool.writers
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.handed == h {
		_ = l.finishHandover() // It has been written.
	}
}

// finishHandover comes before any other write of the log's own. It does not wait for the pool's
// goroutine to have its turn.
func (l *Log) finishHandover() error {
	h := l.handed
	if h == nil {
		return nil
	}
	if err := h.write(); err != nil {
		return err
	}
	l.wrote(h.segment, h.end)
	l.dropHandover()
	return nil
}

// dropHandover returns once nothing more will be written of it.
func (l *Log) dropHandover() {
	h := l.handed
	if h == nil {
		return
	}
	h.mu.Lock()
	h.over = true
	h.mu.Unlock()
	l.pool.handedBytes.Add(-int64(cap(h.buffer.data)))
	h.buffer.release()
	l.handed = nil
}

// unwritten returns the batches in memory that have the first one to reach offset, and their bounds.
func (l *Log) unwritten(s *segment, offset int64) (first, last Mark, data []byte) {
	switch h := l.handed; {
	case h == nil:
		return s.written, s.End, l.buffer.bytes()
	case offset < h.end.Offset:
		return s.written, h.end, h.buffer.data
	default:
		return h.end, s.End, l.buffer.bytes()
	}
}
