package memfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// Loss says what a crash does to changes that were not synced.
type Loss uint8

const (
	// DropUnsynced loses them all.
	DropUnsynced Loss = iota
	// TearUnsynced keeps some and loses others, in no order, and keeps parts of writes.
	TearUnsynced
	// KeepUnsynced is a killed process: they are all there, and still not synced.
	KeepUnsynced
)

func (l Loss) String() string {
	return [...]string{"drop-unsynced", "tear-unsynced", "keep-unsynced"}[l]
}

const sectorBytes = 512

// Halt fails every later step with ErrPowerCut.
func (m *FS) Halt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.halted = true
}

// Halted reports whether the power has been cut.
func (m *FS) Halted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.halted
}

// PowerCut halts m and returns what is on the disk when the power comes back.
func (m *FS) PowerCut(loss Loss, seed uint64) *FS {
	m.Halt()
	return m.Image(loss, seed)
}

// Image returns what a crash now would leave, and lets m carry on. Equal seeds give
// equal images. It has m's size limit and skipped sync, and no hook or locks.
func (m *FS) Image(loss Loss, seed uint64) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := crash{loss: loss, rand: rand.New(rand.NewPCG(seed, 0)), copies: map[*node]*node{}}
	image := &FS{root: c.copy(m.root), limit: m.limit, skipSite: m.skipSite}
	image.countTree(image.root)
	return image
}

func (m *FS) countTree(dir *node) {
	for _, n := range dir.names {
		if m.countLink(n, 1); n.links == 1 {
			m.countTree(n)
		}
	}
}

type crash struct {
	loss   Loss
	rand   *rand.Rand
	copies map[*node]*node // so that hard links stay one file
}

func (c *crash) copy(n *node) *node {
	if n == nil || c.copies[n] != nil {
		return c.copies[n]
	}
	out := &node{}
	c.copies[n] = out
	switch {
	case n.names != nil && c.loss == KeepUnsynced:
		out.names, out.syncedNames = c.copyNames(n.names), c.copyNames(n.syncedNames)
		for _, r := range n.relinks {
			out.relinks = append(out.relinks, relink{r.remove, r.add, c.copy(r.node)})
		}
	case n.names != nil:
		names := maps.Clone(n.syncedNames)
		for _, r := range n.relinks {
			if c.keeps() {
				r.applyTo(names)
			}
		}
		out.names = c.copyNames(names)
		out.syncedNames = maps.Clone(out.names)
	case c.loss == KeepUnsynced:
		out.data, out.synced, out.changes = bytes.Clone(n.data), bytes.Clone(n.synced), slices.Clone(n.changes)
	default:
		out.data = bytes.Clone(n.synced)
		for _, change := range n.changes {
			if c.keeps() {
				out.data = c.tear(change, out.data)
			}
		}
		out.synced = bytes.Clone(out.data)
	}
	return out
}

func (c *crash) copyNames(names map[string]*node) map[string]*node {
	out := make(map[string]*node, len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		out[name] = c.copy(names[name])
	}
	return out
}

func (c *crash) keeps() bool { return c.loss == TearUnsynced && c.rand.IntN(3) > 0 }

// tear applies all of a change, its start, or some of its sectors.
func (c *crash) tear(w change, file []byte) []byte {
	how := c.rand.IntN(4)
	if w.truncate || how < 2 {
		return w.applyTo(file)
	}
	if how == 2 {
		return change{off: w.off, data: w.data[:c.rand.IntN(len(w.data))]}.applyTo(file)
	}
	file = change{off: w.off + int64(len(w.data))}.applyTo(file)
	for len(w.data) > 0 {
		n := min(len(w.data), sectorBytes-int(w.off%sectorBytes))
		if c.rand.IntN(2) == 0 {
			copy(file[w.off:], w.data[:n])
		}
		w.off, w.data = w.off+int64(n), w.data[n:]
	}
	return file
}
