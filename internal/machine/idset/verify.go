package idset

import (
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// Verify checks the files that a checkpoint's state lists, in a shard that is not open.
// A repair that changes anything returns the state to load in its place.
func Verify(in *inspect.Inspector, dir string, data []byte) (repaired []byte, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	if data[0] != stateVersion {
		return nil, fault.New(fault.NewerFormat, "%s has format version %d, and this release reads %d; upgrade oncelog", dir, data[0], stateVersion)
	}
	var st state
	if err := shard.Unmarshal(data[1:], &st); err != nil {
		return nil, fault.New(fault.Damaged, "the checkpoint of %s cannot be decoded: %v", dir, err)
	}
	if st.Store, err = idstore.Verify(in, dir, st.Store); err != nil || st.Store == nil {
		return nil, err
	}
	body, err := shard.Marshal(&st)
	return append([]byte{stateVersion}, body...), err
}

// Check reads the files of an open shard, and reports their damage to in.
func (m *Machine) Check(in *inspect.Inspector) error { return m.store.Check(in) }
