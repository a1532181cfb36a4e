package slait

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
)

// HeaderBytes is the size of a record without its payload.
const HeaderBytes = 12

const extension = ".log"

// Topic is a topic's directory.
type Topic struct {
	Name       string
	Partitions []Partition
}

// Partition is a partition's directory.
type Partition struct {
	Name  string
	Files []string // paths, in reading order
	Bytes int64
}

// List returns the topics under dir. It refuses a directory with log files at the wrong depth.
func List(dir string) ([]Topic, error) {
	names, err := subdirectories(dir)
	if err != nil {
		return nil, err
	}
	var topics []Topic
	for _, name := range names {
		partitions, err := subdirectories(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		topic := Topic{Name: name}
		for _, partition := range partitions {
			p, err := listPartition(filepath.Join(dir, name, partition))
			if err != nil {
				return nil, err
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		topics = append(topics, topic)
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("%s holds no topics: %s", dir, layoutHint)
	}
	return topics, nil
}

const layoutHint = "name the directory that holds TOPIC/PARTITION/*.log"

// entries describes what is in dir, through symbolic links and without hidden files.
func entries(dir string) ([]fs.FileInfo, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var infos []fs.FileInfo
	for _, entry := range found {
		info, err := os.Stat(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if info.IsDir() || !strings.HasPrefix(entry.Name(), ".") {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

func isLog(info fs.FileInfo) bool {
	stem, ok := strings.CutSuffix(info.Name(), extension)
	return ok && info.Mode().IsRegular() && stem != "" && strings.Trim(stem, "-0123456789") == ""
}

func subdirectories(dir string) ([]string, error) {
	infos, err := entries(dir)
	var names []string
	for _, info := range infos {
		if isLog(info) {
			return nil, fmt.Errorf("%s is too near the top: %s", filepath.Join(dir, info.Name()), layoutHint)
		}
		if info.IsDir() {
			names = append(names, info.Name())
		}
	}
	return names, err
}

func listPartition(dir string) (Partition, error) {
	p := Partition{Name: filepath.Base(dir)}
	infos, err := entries(dir)
	for _, info := range infos {
		if info.IsDir() {
			return p, fmt.Errorf("%s is a directory where log files belong: %s", filepath.Join(dir, info.Name()), layoutHint)
		}
		if isLog(info) {
			p.Files = append(p.Files, filepath.Join(dir, info.Name()))
			p.Bytes += info.Size()
		}
	}
	return p, err
}

// Tear is the end of a file that is not a whole record.
type Tear struct {
	Path  string `json:"path"`
	Pos   int64  `json:"position"`
	Bytes int64  `json:"bytes"`
}

// Read calls emit with each record, keyed by the partition's name. Its bytes are valid until
// emit returns. A file that ends inside a record is reported, and reading goes on with the next.
//
// A record's ID is the same on every reading, even after the partition has grown or its
// files were cut differently, and no two records of a partition share one.
func (p *Partition) Read(emit func(*record.Record) error) (tears []Tear, err error) {
	r := reader{key: []byte(p.Name), emit: emit, newest: math.MinInt64, input: bufio.NewReaderSize(nil, 256<<10)}
	for _, path := range p.Files {
		tear, err := r.readFile(path)
		if err != nil {
			return tears, err
		}
		if tear.Bytes > 0 {
			tears = append(tears, tear)
		}
	}
	return tears, nil
}

type reader struct {
	key    []byte
	emit   func(*record.Record) error
	input  *bufio.Reader
	frame  []byte
	newest int64 // the greatest time so far
	since  int64 // records since the first with that time
}

func (r *reader) readFile(path string) (Tear, error) {
	file, err := os.Open(path)
	if err != nil {
		return Tear{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Tear{}, err
	}
	r.input.Reset(file)
	rest := Tear{Path: path, Bytes: info.Size()}
	for rest.Bytes >= HeaderBytes {
		header, err := r.input.Peek(HeaderBytes)
		if err != nil {
			return rest, fmt.Errorf("read %s: %w", path, err)
		}
		size := HeaderBytes + int64(binary.LittleEndian.Uint32(header[8:]))
		if size > rest.Bytes {
			break
		}
		if size > settings.MessageBytesMax {
			return rest, fmt.Errorf("%s: the record at byte %d is over %s, the most that a record can hold", path, rest.Pos, settings.FormatSize(settings.MessageBytesMax))
		}
		r.frame = slices.Grow(r.frame[:0], int(size))[:size]
		if _, err := io.ReadFull(r.input, r.frame); err != nil {
			return rest, fmt.Errorf("read %s: %w", path, err)
		}
		if err := r.emit(r.record()); err != nil {
			return rest, err
		}
		rest.Pos, rest.Bytes = rest.Pos+size, rest.Bytes-size
	}
	return rest, nil
}

func (r *reader) record() *record.Record {
	ns := int64(binary.LittleEndian.Uint64(r.frame))
	if r.since++; ns > r.newest {
		r.newest, r.since = ns, 0
	}
	return &record.Record{
		Time:  time.Unix(0, ns),
		Key:   r.key,
		Value: r.frame[HeaderBytes:],
		ID:    fmt.Sprintf("%s/%d+%d/%08x", r.key, r.newest, r.since, crc32.ChecksumIEEE(r.frame)),
	}
}
