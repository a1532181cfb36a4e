package backup

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
)

const chunkBytes = 1 << 20

// Chunk is the next bytes of one file of a backup. The manifest is the last file.
type Chunk struct {
	Name string
	Data []byte // valid until the call that it is passed to returns
	// Total is the size of all the files but the manifest.
	Total int64
}

// Send reads a cut whose files are linked below linkDir, and passes it to send in chunks.
// m says whose backup it is; Send fills in the rest.
func Send(fsys vfs.FS, linkDir string, cut *engine.Cut, m *Manifest, send func(Chunk) error) error {
	for _, s := range cut.Shards {
		m.Shards = append(m.Shards, s.Saved)
		for _, f := range s.Files {
			m.Files = append(m.Files, File{Name: path.Join(s.Saved.Spec.Dir, f.Name), Size: f.Size})
		}
	}
	total, buf := m.Bytes(), make([]byte, chunkBytes)
	for i := range m.Files {
		f := &m.Files[i]
		var err error
		f.CRC, err = readFile(fsys, linkDir, *f, buf, func(data []byte) error { return send(Chunk{f.Name, data, total}) })
		if err != nil {
			return err
		}
	}
	data, err := m.encode()
	for len(data) > 0 && err == nil {
		n := min(len(data), chunkBytes)
		data, err = data[n:], send(Chunk{ManifestName, data[:n], total})
	}
	return err
}

// readFile passes the first f.Size bytes of a file below dir to visit, in one chunk or more,
// and returns their checksum.
func readFile(fsys vfs.FS, dir string, f File, buf []byte, visit func([]byte) error) (crc uint32, err error) {
	name := filepath.Join(dir, filepath.FromSlash(f.Name))
	in, err := vfs.Open(fsys, name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, &fault.CorruptionError{Path: name, Err: errors.New("the file is missing")}
	} else if err != nil {
		return 0, err
	}
	defer in.Close()
	for pos := int64(0); ; {
		data := buf[:min(int64(len(buf)), f.Size-pos)]
		if err := vfs.ReadFull(in, data, pos); errors.Is(err, io.ErrUnexpectedEOF) {
			size, _ := in.Size()
			return 0, &fault.CorruptionError{Path: name, Pos: size, Err: errors.New("the file is cut short")}
		} else if err != nil {
			return 0, err
		}
		crc, pos = crc32.Update(crc, castagnoli, data), pos+int64(len(data))
		if err := visit(data); err != nil || pos == f.Size {
			return crc, err
		}
	}
}

// Read passes a file of the backup in dir to visit, and then checks it against the manifest.
func (f File) Read(fsys vfs.FS, dir string, visit func([]byte) error) error {
	crc, err := readFile(fsys, dir, f, make([]byte, min(f.Size, chunkBytes)), visit)
	if err == nil && crc != f.CRC {
		err = &fault.CorruptionError{Path: filepath.Join(dir, filepath.FromSlash(f.Name)), Err: errors.New("its checksum is not the manifest's")}
	}
	return err
}
