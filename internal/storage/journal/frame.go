package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Pos is a place in the stream: the number of bytes of records before it, with staged ones counted whole.
type Pos uint64

const (
	// A frame has the second version only if it has a staged record.
	formatVersion    = 1
	stagedVersion    = 2
	frameHeaderBytes = 36
	checksumBytes    = 4
	tagOffset        = 8
	// PayloadBytesMax is the most that one frame holds.
	PayloadBytesMax = 1 << 30
	// windowBytes is how much a reader fetches at once.
	windowBytes = 1 << 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errNoFrame = errors.New("no valid frame")
)

type frame struct {
	tag     uint64 // names one use of one file, so stale bytes never pass for a frame
	pos     Pos
	synced  Pos
	pad     int
	staged  bool
	payload []byte
}

func (f frame) span() int64 { return int64(frameHeaderBytes + len(f.payload) + f.pad) }

// putHeader fills in the start of buf, whose rest is the payload.
func (f frame) putHeader(buf []byte) {
	f.putFields(buf)
	le.PutUint32(buf, crc32.Checksum(buf[checksumBytes:], castagnoli))
}

// putFields is putHeader without the checksum.
func (f frame) putFields(buf []byte) {
	if le.PutUint16(buf[4:], formatVersion); f.staged {
		le.PutUint16(buf[4:], stagedVersion)
	}
	le.PutUint16(buf[6:], uint16(f.pad))
	le.PutUint64(buf[tagOffset:], f.tag)
	le.PutUint64(buf[16:], uint64(f.pos))
	le.PutUint64(buf[24:], uint64(f.synced))
	le.PutUint32(buf[32:], uint32(len(buf)-frameHeaderBytes))
}

// reader finds the frames of one file.
type reader struct {
	file vfs.File
	path string
	size int64
	tag  uint64

	window []byte
	start  int64 // where window lies in the file
}

func openReader(fsys vfs.FS, path string, flag int, tag uint64) (*reader, error) {
	f, err := fsys.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err != nil {
		f.Close()
		return nil, err
	}
	return &reader{file: f, path: path, size: size, tag: tag}, nil
}

// withReader runs read on a file that is opened for it.
func withReader(fsys vfs.FS, path string, tag uint64, read func(*reader) error) error {
	r, err := openReader(fsys, path, os.O_RDONLY, tag)
	if err != nil {
		return err
	}
	defer r.file.Close()
	return read(r)
}

// bytes returns n bytes that lie within the file. They are valid until the next call.
func (r *reader) bytes(off, n int64) ([]byte, error) {
	if off < r.start || off+n > r.start+int64(len(r.window)) {
		fetch := min(max(n, windowBytes), r.size-off)
		if int64(cap(r.window)) < fetch {
			r.window = make([]byte, fetch)
		}
		r.window, r.start = r.window[:fetch], off
		if err := vfs.ReadFull(r.file, r.window, off); err != nil {
			r.window = r.window[:0]
			return nil, err
		}
	}
	return r.window[off-r.start:][:n], nil
}

// frameAt returns the frame at off, or errNoFrame. Its payload is valid until the next call.
func (r *reader) frameAt(off int64) (frame, error) {
	if off+frameHeaderBytes > r.size {
		return frame{}, errNoFrame
	}
	b, err := r.bytes(off, frameHeaderBytes)
	if err != nil {
		return frame{}, err
	}
	n := int64(le.Uint32(b[32:]))
	if le.Uint64(b[tagOffset:]) != r.tag || n > PayloadBytesMax || off+frameHeaderBytes+n > r.size {
		return frame{}, errNoFrame
	}
	if b, err = r.bytes(off, frameHeaderBytes+n); err != nil {
		return frame{}, err
	}
	if le.Uint32(b) != crc32.Checksum(b[4:], castagnoli) {
		return frame{}, errNoFrame
	}
	v := le.Uint16(b[4:])
	if v != formatVersion && v != stagedVersion {
		return frame{}, fault.New(fault.NewerFormat, "%s has format version %d, and this build reads up to version %d: upgrade oncelog", r.path, v, stagedVersion)
	}
	return frame{
		tag: r.tag, pad: int(le.Uint16(b[6:])), staged: v == stagedVersion,
		pos: Pos(le.Uint64(b[16:])), synced: Pos(le.Uint64(b[24:])),
		payload: b[frameHeaderBytes:],
	}, nil
}

// each visits the unbroken run of frames from off, and returns where it ends.
func (r *reader) each(off int64, visit func(off int64, f frame) error) (int64, error) {
	for {
		f, err := r.frameAt(off)
		if errors.Is(err, errNoFrame) {
			return off, nil
		}
		if err == nil {
			err = visit(off, f)
		}
		if err != nil {
			return off, err
		}
		off += f.span()
	}
}

// next returns the first valid frame at or after off, or errNoFrame.
func (r *reader) next(off int64) (int64, frame, error) {
	tag := le.AppendUint64(nil, r.tag)
	for off+frameHeaderBytes <= r.size {
		// Use up the window that is loaded before fetching another.
		n := r.start + int64(len(r.window)) - off
		if off < r.start || n < frameHeaderBytes {
			n = min(windowBytes, r.size-off)
		}
		b, err := r.bytes(off, n)
		if err != nil {
			return 0, frame{}, err
		}
		i := bytes.Index(b[tagOffset:], tag)
		if i < 0 {
			off += n - tagOffset - int64(len(tag)) + 1
			continue
		}
		off += int64(i)
		if f, err := r.frameAt(off); !errors.Is(err, errNoFrame) {
			return off, f, err
		}
		off++
	}
	return 0, frame{}, errNoFrame
}

// showsSyncedPast reports whether a frame at or after off says that more than end was synced.
func (r *reader) showsSyncedPast(off int64, end Pos) (bool, error) {
	for {
		at, f, err := r.next(off)
		if errors.Is(err, errNoFrame) {
			return false, nil
		}
		if err != nil || f.synced > end {
			return err == nil, err
		}
		off = at + f.span()
	}
}

// rewrite writes a range over itself and syncs. A plain sync would not do: after a
// failed one, the system keeps the pages readable and never writes them.
func (r *reader) rewrite(from, to int64) error {
	for to = min(to, r.size); from < to; from += windowBytes {
		b, err := r.bytes(from, min(windowBytes, to-from))
		if err != nil {
			return err
		}
		if _, err := r.file.WriteAt(b, from); err != nil {
			return err
		}
	}
	return r.file.Sync()
}

func damaged(path string, off int64, err error) error {
	return &fault.CorruptionError{Path: path, Pos: off, Err: err}
}
