package node

import (
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Offline locks an existing directory and gives work what a driver would be opened with.
// Nothing leads or serves meanwhile. view shows the metadata, once work has loaded it.
func Offline(cfg Config, work func(cfg engine.Config, id datadir.Identity, view func() *meta.View) error) (err error) {
	b, err := unopened(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	var found bool
	if b.identity, found, err = datadir.Read(b.cfg.FS, cfg.Dir); err != nil {
		return err
	}
	if !found {
		return fault.New(fault.NotFound, "%s is not an oncelog data directory", cfg.Dir)
	}
	if err := b.lock(); err != nil {
		return err
	}
	return work(b.driverConfig(), b.identity, b.View)
}
