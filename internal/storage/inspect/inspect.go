package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// AsideDir is where, within a data directory, a repair keeps the bytes that it takes out.
const AsideDir = "damaged"

// Finding is one piece of damage.
type Finding struct {
	Path    string `json:"path"`
	Pos     int64  `json:"position"`
	Problem string `json:"problem"`
	// Loss says what a repair gives up. It is empty for a file that can be derived again.
	Loss string `json:"loss,omitempty"`
	// Offsets are the records that are lost, if the damage is in a segment.
	Offsets *Offsets `json:"offsets,omitempty"`
	// Remedy, if set, is what to do instead, since no repair can mend it.
	Remedy string `json:"remedy,omitempty"`
	// Aside is where a repair has put the damaged bytes.
	Aside string `json:"set_aside,omitempty"`
}

// Offsets is the range [From, To).
type Offsets struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Inspector gathers the findings of one check.
type Inspector struct {
	FS vfs.FS
	// Repair asks for damage to be mended. Bytes that are taken out go below Aside,
	// by their file's path from Root.
	Repair      bool
	Root, Aside string
	// Pace, if set, hears of the bytes read. It may wait, and its error ends the check.
	Pace func(bytes int64) error

	Files    int
	Bytes    int64
	Findings []*Finding
}

// Read accounts for bytes that have been checked.
func (in *Inspector) Read(bytes int64) error {
	in.Bytes += bytes
	if in.Pace == nil {
		return nil
	}
	return in.Pace(bytes)
}

// Found records damage. If err is a *fault.CorruptionError it gives the place, and otherwise path does.
func (in *Inspector) Found(path string, err error) *Finding {
	f := &Finding{Path: path, Problem: err.Error()}
	if damage, ok := errors.AsType[*fault.CorruptionError](err); ok {
		f.Path, f.Pos, f.Problem = damage.Path, damage.Pos, damage.Err.Error()
	}
	in.Findings = append(in.Findings, f)
	return f
}

// AsidePath returns where to set a file aside, in a directory that durably exists.
func (in *Inspector) AsidePath(path string) (string, error) {
	rel, err := filepath.Rel(in.Root, path)
	if err != nil {
		return "", err
	}
	aside := filepath.Join(in.Aside, rel)
	return aside, vfs.MkdirAllSynced(in.FS, filepath.Dir(aside))
}

// SetAside durably copies as much of the bytes [from, to) of a finding's file as can be read.
func (in *Inspector) SetAside(f *Finding, from, to int64) error {
	src, err := vfs.Open(in.FS, f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer src.Close()
	path, err := in.AsidePath(fmt.Sprintf("%s.from-%d", f.Path, from))
	if err != nil {
		return err
	}
	dst, err := vfs.Create(in.FS, path)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(dst, 0), readable{io.NewSectionReader(src, from, to-from)})
	if err = errors.Join(err, dst.Sync(), dst.Close(), in.FS.SyncDir(filepath.Dir(path))); err != nil {
		return fmt.Errorf("set damaged bytes aside in %s: %w", path, err)
	}
	f.Aside = path
	return nil
}

// readable ends where its source cannot be read.
type readable struct{ io.Reader }

func (r readable) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}
