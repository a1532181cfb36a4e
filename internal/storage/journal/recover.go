package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

var (
	errUnreadable = errors.New("a frame that had been synced is unreadable or missing")
	errMissing    = errors.New("the file is missing")
	errMisplaced  = errors.New("a frame is out of order")
)

// findings is what reading a journal's directory shows.
type findings struct {
	fs          vfs.FS
	checkpoints *checkpointLog
	live, free  []*file
	witnessed   progress
	nextSeq     uint64
	end         Pos
	marked      Pos
	unmarked    []place // the frames of the last live file that no frame vouches for
	references  []Reference
}

type place struct {
	pos Pos
	off int64
}

// survey reads and checks everything that a restart needs. It writes nothing.
func survey(fsys vfs.FS, dir string) (*findings, error) {
	files, err := listFiles(fsys, dir)
	if err != nil {
		return nil, err
	}
	checkpoints, err := readCheckpointLog(fsys, dir)
	if err != nil {
		return nil, err
	}
	if !checkpoints.exists && len(files) > 0 {
		return nil, damaged(checkpoints.path, 0, errMissing)
	}
	witnessed, err := readWitness(fsys, filepath.Dir(dir))
	if err == nil {
		err = witnessed.checkCheckpoints(checkpoints)
	}
	if err != nil {
		return nil, err
	}
	start := checkpoints.start
	s := &findings{fs: fsys, checkpoints: checkpoints, witnessed: witnessed, nextSeq: max(start.Shard, 1), end: start.From, marked: start.From}

	var barren []*file // those after the last that has a frame
	for _, f := range files {
		s.nextSeq = max(s.nextSeq, f.seq()+1)
		if f.seq() >= start.Shard {
			if err := withReader(fsys, f.path, f.tag, func(r *reader) error { return s.read(f, r, barren) }); err != nil {
				return s, err
			}
		}
		switch {
		case f.used > 0:
			s.live, barren = append(s.live, f), nil
		case f.seq() >= start.Shard:
			s.free, barren = append(s.free, f), append(barren, f)
		default:
			s.free = append(s.free, f)
		}
	}
	return s, s.checkTail(barren)
}

func listFiles(fsys vfs.FS, dir string) (files []*file, err error) {
	names, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		tag, ok := parseFileName(name)
		if !ok {
			continue
		}
		f := &file{path: filepath.Join(dir, name), tag: tag, sealed: true}
		info, err := fsys.Stat(f.path)
		if err != nil {
			return nil, err
		}
		f.size, f.stale = info.Size(), info.Size()
		files = append(files, f)
	}
	return files, nil
}

func (s *findings) read(file *file, r *reader, barren []*file) (err error) {
	file.first = s.end
	file.used, err = r.each(0, func(off int64, f frame) error {
		switch {
		case off == 0 && f.pos > s.end:
			return s.lost(barren)
		case f.pos != s.end || f.synced > f.pos:
			return damaged(file.path, off, errMisplaced)
		case off == 0:
			s.unmarked = nil
		}
		end, err := s.scan(f)
		if err != nil {
			return damaged(file.path, off, err)
		}
		file.omitted += max(int64(end-f.pos)-int64(len(f.payload)), 0)
		s.end = end
		s.marked = max(s.marked, f.synced)
		for len(s.unmarked) > 0 && s.unmarked[0].pos < s.marked {
			s.unmarked = s.unmarked[1:]
		}
		s.unmarked = append(s.unmarked, place{f.pos, off})
		return nil
	})
	file.end = s.end
	return err
}

// checkTail decides whether the stream ends where the readable frames do.
func (s *findings) checkTail(barren []*file) error {
	f, err := s.syncEvidence(barren)
	if f == nil && err == nil {
		err = s.checkEnd()
	}
	if f != nil || err == nil && s.checkpoints.covered > s.end {
		return s.lost(barren)
	}
	return err
}

// syncEvidence returns the first file with a frame, past the readable ones, that says more was synced.
func (s *findings) syncEvidence(barren []*file) (*file, error) {
	candidates := barren
	if len(s.live) > 0 {
		candidates = append([]*file{s.live[len(s.live)-1]}, barren...)
	}
	for _, f := range candidates {
		var vouches bool
		err := withReader(s.fs, f.path, f.tag, func(r *reader) (err error) {
			vouches, err = r.showsSyncedPast(f.used, s.end)
			return err
		})
		if err != nil {
			return nil, err
		}
		if vouches {
			return f, nil
		}
	}
	return nil, nil
}

// lost names the likeliest place of the frame that should follow the readable ones.
func (s *findings) lost(barren []*file) error {
	cause := fmt.Errorf("%w at journal position %d, as when this or an earlier journal file was overwritten, cut short or deleted", errUnreadable, s.end)
	f, _ := s.syncEvidence(barren)
	switch {
	case f != nil:
	case len(s.live) > 0:
		f = s.live[len(s.live)-1]
	case len(barren) > 0:
		f = barren[0]
	default:
		return damaged(filepath.Dir(s.checkpoints.path), 0, cause)
	}
	return damaged(f.path, f.used, cause)
}

// settle makes the recovered tail durable, since it is about to be applied and seen.
func (s *findings) settle() error {
	if s.marked == s.end {
		return nil
	}
	last := s.live[len(s.live)-1]
	r, err := openReader(s.fs, last.path, os.O_RDWR, last.tag)
	if err != nil {
		return err
	}
	return errors.Join(r.rewrite(s.unmarked[0].off, last.used), r.file.Close())
}
