package shardtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// Added is the reply to Add.
type Added struct {
	Position int
	Clock    shard.Time
	Rules    uint16
}

// The messages of a List.
var (
	// Add appends a line, and refuses an empty one.
	Add = shard.Define[string, Added](0xff01, shard.ModeCommand, "list.add")
	// Lines returns every line.
	Lines = shard.Define[shard.None, []string](0xff02, shard.ModeQuery, "list.lines")
)

// ListFile is the file in which a List keeps its lines.
const ListFile = "lines"

// List is a machine for testing drivers: lines of text in a file that only grows.
type List struct {
	env  shard.Env
	file vfs.File
	size int64

	mu      sync.Mutex
	lines   []string
	visible int
}

// NewList is a shard.Factory. The shard needs a directory.
func NewList(env shard.Env) (shard.Machine, error) { return &List{env: env}, nil }

// ListSpec returns a spec for a List.
func ListSpec(id shard.ID) shard.Spec {
	return shard.Spec{ID: id, Kind: 0xff, Dir: fmt.Sprintf("lists/%d", id)}
}

// Restore implements shard.Machine.
func (l *List) Restore(state []byte) (err error) {
	if state != nil {
		if err := shard.Unmarshal(state, &l.size); err != nil {
			return err
		}
	}
	if err := l.env.FS.MkdirAll(l.env.Dir); err != nil {
		return err
	}
	path := filepath.Join(l.env.Dir, ListFile)
	if l.file, err = l.env.FS.OpenFile(path, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	data := make([]byte, l.size)
	if err := vfs.ReadFull(l.file, data, 0); err != nil {
		return &fault.CorruptionError{Path: path, Err: err}
	}
	l.lines = strings.Split(string(data), "\n")
	l.lines = l.lines[:len(l.lines)-1]
	l.visible = len(l.lines)
	return l.file.Truncate(l.size)
}

// Apply implements shard.Machine.
func (l *List) Apply(e *shard.Entry) (any, error) {
	line, err := Add.Decode(e)
	if err != nil {
		return nil, err
	}
	if *line == "" {
		return fault.New(fault.InvalidRecord, "the line is empty"), nil
	}
	n, err := l.file.WriteAt([]byte(*line+"\n"), l.size)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size, l.lines = l.size+int64(n), append(l.lines, *line)
	return &Added{Position: len(l.lines) - 1, Clock: e.Clock, Rules: e.Rules}, err
}

// Flush implements shard.Machine.
func (l *List) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.visible = len(l.lines)
	return nil
}

// Checkpoint implements shard.Machine.
func (l *List) Checkpoint() (*shard.Checkpoint, error) {
	size := l.size
	return &shard.Checkpoint{
		Sync: func() ([]byte, error) {
			fsys, parent := l.env.FS, filepath.Dir(l.env.Dir)
			err := errors.Join(l.file.Sync(), fsys.SyncDir(l.env.Dir), fsys.SyncDir(parent), fsys.SyncDir(filepath.Dir(parent)))
			if err != nil {
				return nil, err
			}
			return shard.Marshal(size)
		},
		Files: func() []shard.File { return []shard.File{{Name: ListFile, Size: size}} },
	}, nil
}

// Lines returns the lines that this replica has flushed.
func (l *List) Lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines[:l.visible])
}

// Serve implements shard.Machine.
func (l *List) Serve(context.Context, shard.Code, any) (any, error) { return new(l.Lines()), nil }

// Lead implements shard.Machine.
func (l *List) Lead(uint64, bool) {}

// Close implements shard.Machine.
func (l *List) Close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
