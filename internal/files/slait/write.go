package slait

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	// fileBytes is the size past which a partition starts a new file.
	fileBytes = 32 << 20
	// bufferBytesMax bounds what a Writer holds for all its partitions together.
	bufferBytesMax = 16 << 20
	// partitionsMax bounds the directories of one topic, which is one for each key.
	partitionsMax = 1 << 20
	nameBytesMax  = 255
)

// Writer writes one topic's directory. It keeps no file open between calls.
type Writer struct {
	dir        string
	partitions map[string]*output
	buffered   int
	fileBytes  int64
}

// output is the newest file of a partition.
type output struct {
	dir    string
	first  int64 // the time in the file's name
	size   int64
	buffer []byte
}

// NewWriter creates a topic's directory under dir. It refuses one that exists.
func NewWriter(dir, topic string) (*Writer, error) {
	if !isFileName(topic) {
		return nil, fmt.Errorf("the topic %q cannot be a directory's name", topic)
	}
	w := &Writer{dir: filepath.Join(dir, topic), partitions: map[string]*output{}, fileBytes: fileBytes}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	err := os.Mkdir(w.dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s exists already: export to a new directory", w.dir)
	}
	return w, err
}

func isFileName(name string) bool {
	return filepath.IsLocal(name) && name != "." && len(name) <= nameBytesMax && !strings.ContainsAny(name, "/\x00"+string(filepath.Separator))
}

// Write adds r to the partition named by its key or, if it has none, by its partition's number.
func (w *Writer) Write(r *record.Record) error {
	ns := r.Time.UnixNano()
	if !time.Unix(0, ns).Equal(r.Time) {
		return fmt.Errorf("the time %s does not fit in Slait's nanoseconds", r.Time)
	}
	name := string(r.Key)
	if r.Key == nil {
		name = strconv.Itoa(int(r.Partition))
	}
	out, err := w.partition(name, ns)
	if err != nil {
		return err
	}
	// Names must sort in the order written, which those of earlier or negative times would not.
	if out.size >= w.fileBytes && ns > out.first && ns >= 0 {
		if err := out.flush(true); err != nil {
			return err
		}
		out.first, out.size = ns, 0
	}
	out.buffer = binary.LittleEndian.AppendUint64(out.buffer, uint64(ns))
	out.buffer = binary.LittleEndian.AppendUint32(out.buffer, uint32(len(r.Value)))
	out.buffer = append(out.buffer, r.Value...)
	out.size += int64(HeaderBytes + len(r.Value))
	if w.buffered += HeaderBytes + len(r.Value); w.buffered >= bufferBytesMax {
		return w.flush(false)
	}
	return nil
}

func (w *Writer) partition(name string, first int64) (*output, error) {
	if out := w.partitions[name]; out != nil {
		return out, nil
	}
	if !isFileName(name) {
		return nil, fmt.Errorf("the key %.80q cannot be a directory's name, which a Slait partition is", name)
	}
	if len(w.partitions) == partitionsMax {
		return nil, fmt.Errorf("there are more than %d keys, and each would be a directory", partitionsMax)
	}
	out := &output{dir: filepath.Join(w.dir, name), first: first}
	// This also refuses two keys that the file system takes for the same name.
	if err := os.Mkdir(out.dir, 0o700); err != nil {
		return nil, err
	}
	w.partitions[name] = out
	return out, nil
}

// Close writes what is left, and syncs every file.
func (w *Writer) Close() error { return w.flush(true) }

// Discard removes all that was written.
func (w *Writer) Discard() error { return os.RemoveAll(w.dir) }

func (w *Writer) flush(sync bool) error {
	for _, out := range w.partitions {
		if err := out.flush(sync); err != nil {
			return err
		}
	}
	w.buffered = 0
	return nil
}

func (o *output) flush(sync bool) error {
	if len(o.buffer) == 0 && !sync {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(o.dir, fmt.Sprintf("%020d%s", o.first, extension)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(o.buffer); err == nil && sync {
		err = file.Sync()
	}
	o.buffer = nil
	return errors.Join(err, file.Close())
}
