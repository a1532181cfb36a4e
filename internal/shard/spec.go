package shard

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// JournalDir is the folder of a data directory that belongs to the driver.
const JournalDir = "journal"

// Check refuses a spec whose directory could not be deleted safely.
func (s Spec) Check() error {
	if s.ID == 0 {
		return errors.New("a shard's ID cannot be zero")
	}
	top, _, _ := strings.Cut(filepath.ToSlash(filepath.Clean(s.Dir)), "/")
	if s.Dir != "" && (!filepath.IsLocal(s.Dir) || top == "." || top == JournalDir) {
		return fmt.Errorf("%q cannot be the directory of shard %d", s.Dir, s.ID)
	}
	return nil
}

// Path returns the shard's directory within a data directory, or "" if it has none.
func (s Spec) Path(dataDir string) string {
	if s.Dir == "" {
		return ""
	}
	return filepath.Join(dataDir, filepath.FromSlash(s.Dir))
}

func (s Spec) String() string {
	if s.Name == "" {
		return fmt.Sprintf("shard %d", s.ID)
	}
	return fmt.Sprintf("shard %d (%s-%d)", s.ID, s.Name, s.Index)
}
