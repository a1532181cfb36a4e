package memfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

var (
	errNotDir   = errors.New("not a directory")
	errIsDir    = errors.New("is a directory")
	errNotEmpty = errors.New("directory not empty")
)

// memBytesDefault is the size that a FS reports until SetLimit is called.
const memBytesDefault = 1 << 40

// FS is a file system in memory that knows what has been synced. Relative
// paths start at its root.
type FS struct {
	mu     sync.Mutex
	root   *node
	limit  int64
	used   int64 // bytes in files that have a name
	halted bool

	hook     Hook
	steps    int
	sites    map[string]bool // nil unless RecordSyncSites was called
	skipSite string
}

// node is a file or, if names is not nil, a directory.
type node struct {
	data    []byte
	synced  []byte
	changes []change // from synced to data
	links   int
	locked  bool

	names       map[string]*node
	syncedNames map[string]*node
	relinks     []relink // from syncedNames to names
}

// relink is one atomic change to a directory. Either half may be empty.
type relink struct {
	remove string
	add    string
	node   *node
}

func (r relink) applyTo(names map[string]*node) {
	delete(names, r.remove)
	if r.add != "" {
		names[r.add] = r.node
	}
}

func newDir() *node { return &node{names: map[string]*node{}, syncedNames: map[string]*node{}} }

// New returns an empty file system.
func New() *FS { return &FS{root: newDir(), limit: memBytesDefault} }

// SetLimit sets the size of the file system. A write that would pass it is cut
// short with ErrNoSpace.
func (m *FS) SetLimit(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limit = bytes
}

func split(name string) []string {
	clean := path.Clean("/" + filepath.ToSlash(name))
	if clean == "/" {
		return nil
	}
	return strings.Split(clean[1:], "/")
}

func (m *FS) find(parts []string) (*node, error) {
	n := m.root
	for _, part := range parts {
		if n.names == nil {
			return nil, errNotDir
		}
		if n = n.names[part]; n == nil {
			return nil, fs.ErrNotExist
		}
	}
	return n, nil
}

func (m *FS) findDir(parts []string) (*node, error) {
	n, err := m.find(parts)
	if err == nil && n.names == nil {
		return nil, errNotDir
	}
	return n, err
}

// parent returns the directory that holds name, and name's last element.
func (m *FS) parent(name string) (*node, string, error) {
	parts := split(name)
	if len(parts) == 0 {
		return nil, "", errIsDir
	}
	dir, err := m.findDir(parts[:len(parts)-1])
	return dir, parts[len(parts)-1], err
}

func (m *FS) relink(dir *node, r relink) {
	m.countLink(r.node, 1)
	m.countLink(dir.names[r.remove], -1)
	m.countLink(dir.names[r.add], -1)
	r.applyTo(dir.names)
	dir.relinks = append(dir.relinks, r)
}

func (m *FS) countLink(n *node, delta int) {
	if n == nil {
		return
	}
	if n.links == 0 {
		m.used += int64(len(n.data))
	}
	if n.links += delta; n.links == 0 {
		m.used -= int64(len(n.data))
	}
}

// OpenFile implements FS.
func (m *FS) OpenFile(name string, flag int) (vfs.File, error) {
	op := OpOpen
	if flag&(os.O_CREATE|os.O_TRUNC) != 0 {
		op = OpCreate
	}
	var file vfs.File
	err := m.step(op, name, func() error {
		n, err := m.open(name, flag)
		if err == nil {
			file = &memFile{fs: m, node: n, path: name, flag: flag}
		}
		return err
	})
	return file, err
}

func (m *FS) open(name string, flag int) (*node, error) {
	dir, base, err := m.parent(name)
	if err != nil {
		return nil, err
	}
	n := dir.names[base]
	switch {
	case n == nil && flag&os.O_CREATE == 0:
		return nil, fs.ErrNotExist
	case n == nil:
		n = &node{}
		m.relink(dir, relink{add: base, node: n})
	case flag&os.O_EXCL != 0:
		return nil, fs.ErrExist
	case n.names != nil:
		return nil, errIsDir
	case flag&os.O_TRUNC != 0:
		m.change(n, change{truncate: true})
	}
	return n, nil
}

// MkdirAll implements FS.
func (m *FS) MkdirAll(name string) error {
	return m.step(OpMkdir, name, func() error {
		dir := m.root
		for _, part := range split(name) {
			if dir.names[part] == nil {
				m.relink(dir, relink{add: part, node: newDir()})
			}
			if dir = dir.names[part]; dir.names == nil {
				return errNotDir
			}
		}
		return nil
	})
}

// List implements FS.
func (m *FS) List(name string) (names []string, err error) {
	err = m.step(OpStat, name, func() error {
		dir, err := m.findDir(split(name))
		if err == nil {
			names = slices.Sorted(maps.Keys(dir.names))
		}
		return err
	})
	return names, err
}

// Stat implements FS.
func (m *FS) Stat(name string) (info fs.FileInfo, err error) {
	err = m.step(OpStat, name, func() error {
		n, err := m.find(split(name))
		if err == nil {
			info = memInfo{filepath.Base(name), int64(len(n.data)), n.names != nil}
		}
		return err
	})
	return info, err
}

// Rename implements FS. Between two directories it is two changes, and a power cut
// may keep either without the other.
func (m *FS) Rename(from, to string) error {
	return m.step(OpRename, to, func() error {
		source, old, err := m.parent(from)
		if err != nil {
			return err
		}
		target, name, err := m.parent(to)
		if err != nil {
			return err
		}
		n, replaced := source.names[old], target.names[name]
		switch {
		case n == nil:
			return fs.ErrNotExist
		case n == replaced:
		case replaced != nil && replaced.names != nil:
			return fs.ErrExist
		case source == target:
			m.relink(source, relink{remove: old, add: name, node: n})
		default:
			m.relink(target, relink{add: name, node: n})
			m.relink(source, relink{remove: old})
		}
		return nil
	})
}

// Link implements FS.
func (m *FS) Link(from, to string) error {
	return m.step(OpLink, to, func() error {
		n, err := m.open(from, os.O_RDONLY)
		if err != nil {
			return err
		}
		dir, name, err := m.parent(to)
		if err != nil {
			return err
		}
		if dir.names[name] != nil {
			return fs.ErrExist
		}
		m.relink(dir, relink{add: name, node: n})
		return nil
	})
}

// Remove implements FS.
func (m *FS) Remove(name string) error {
	return m.step(OpRemove, name, func() error {
		dir, base, err := m.parent(name)
		switch {
		case err != nil:
			return err
		case dir.names[base] == nil:
			return fs.ErrNotExist
		case len(dir.names[base].names) > 0:
			return errNotEmpty
		}
		m.relink(dir, relink{remove: base})
		return nil
	})
}

// RemoveAll implements FS.
func (m *FS) RemoveAll(name string) error {
	return m.step(OpRemove, name, func() error {
		dir, base, err := m.parent(name)
		if err == nil && dir.names[base] != nil {
			m.removeTree(dir, base)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (m *FS) removeTree(dir *node, name string) {
	n := dir.names[name]
	for _, child := range slices.Sorted(maps.Keys(n.names)) {
		m.removeTree(n, child)
	}
	m.relink(dir, relink{remove: name})
}

// SyncDir implements FS.
func (m *FS) SyncDir(name string) error {
	return m.step(OpSyncDir, name, func() error {
		dir, err := m.findDir(split(name))
		if err != nil {
			return err
		}
		for _, r := range dir.relinks {
			r.applyTo(dir.syncedNames)
		}
		dir.relinks = nil
		return nil
	})
}

// Lock implements FS.
func (m *FS) Lock(name string) (lock io.Closer, err error) {
	err = m.step(OpCreate, name, func() error {
		n, err := m.open(name, os.O_CREATE)
		if err != nil {
			return err
		}
		if n.locked {
			return vfs.ErrLocked
		}
		n.locked, lock = true, &memLock{m, n}
		return nil
	})
	return lock, err
}

// Space implements FS.
func (m *FS) Space(string) (vfs.Space, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return vfs.Space{TotalBytes: m.limit, FreeBytes: max(m.limit-m.used, 0), Kind: "mem"}, nil
}

type memLock struct {
	fs   *FS
	node *node
}

func (l *memLock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	if l.node == nil {
		return fs.ErrClosed
	}
	l.node.locked, l.node = false, nil
	return nil
}

type memInfo struct {
	name string
	size int64
	dir  bool
}

func (i memInfo) Name() string       { return i.name }
func (i memInfo) Size() int64        { return i.size }
func (i memInfo) IsDir() bool        { return i.dir }
func (i memInfo) ModTime() time.Time { return time.Time{} }
func (i memInfo) Sys() any           { return nil }

func (i memInfo) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | vfs.DirMode
	}
	return vfs.FileMode
}

// MakePrivate does nothing, since memory has no other users.
func (*FS) MakePrivate(string) error { return nil }
