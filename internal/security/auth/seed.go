package auth

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// SeedFile, in a data directory, holds the users added while no server ran. The next start
// moves them into the metadata. Opening the metadata at once would not do: it would give
// the directory an identity of its own, and a cluster's member cannot write alone.
const SeedFile = "new-users"

const (
	seedMagic   = "ONCEUSR"
	seedVersion = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ReadSeed returns the users waiting in a data directory.
func ReadSeed(fsys vfs.FS, dir string) ([]User, error) {
	path := filepath.Join(dir, SeedFile)
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	end := len(data) - crc32.Size
	if end <= len(seedMagic) || !bytes.HasPrefix(data, []byte(seedMagic)) || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, &fault.CorruptionError{Path: path, Err: errors.New("its checksum does not match; delete it and add its users again")}
	}
	if version := data[len(seedMagic)]; version != seedVersion {
		return nil, fault.New(fault.NewerFormat, "%s has format version %d, and this release reads %d", path, version, seedVersion)
	}
	var users []User
	if err := cbor.Unmarshal(data[len(seedMagic)+1:end], &users); err != nil {
		return nil, &fault.CorruptionError{Path: path, Pos: int64(len(seedMagic) + 1), Err: err}
	}
	return users, nil
}

// AddToSeed durably adds a user to those waiting, in place of any of the same name.
// The caller holds the directory's lock.
func AddToSeed(fsys vfs.FS, dir string, u *User) error {
	users, err := ReadSeed(fsys, dir)
	if err != nil {
		return err
	}
	body, err := cbor.Marshal(append(slices.DeleteFunc(users, func(old User) bool { return old.Name == u.Name }), *u))
	if err != nil {
		return err
	}
	data := append(append([]byte(seedMagic), seedVersion), body...)
	return vfs.WriteFileAtomic(fsys, filepath.Join(dir, SeedFile), binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)))
}

// RemoveSeed durably deletes the file, so that a later start cannot bring back an old password.
func RemoveSeed(fsys vfs.FS, dir string) error {
	if err := fsys.Remove(filepath.Join(dir, SeedFile)); err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}
