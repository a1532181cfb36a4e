package server

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// keepLogins holds the node to the metadata's word on whether clients log in. A single node that
// lacks --auth does not start. A member goes on copying and voting, so that the slip costs the
// cluster no majority, and the broker refuses its clients.
func (s *Server) keepLogins() error {
	recorded := false
	if !s.node.Clustered() {
		if err := s.node.CheckAuthFlag(); err != nil {
			return err
		}
		// A full disk must not keep the node from starting, since only then can a topic be deleted.
		err := s.node.RecordAuthFlag(context.Background())
		if recorded = err == nil; recorded || fault.CodeOf(err) != fault.DiskFull {
			return err
		}
	}
	s.importing.Go(func() {
		for reported := ""; ; {
			v, err := s.node.View(), s.node.CheckAuthFlag()
			// --auth=false acts once and --auth again and again, so logins are required while any node checks them.
			if err == nil && (!recorded || s.cfg.Auth && !v.LoginsRequired) {
				if recorded = false; s.node.Ready() == nil {
					err = s.node.RecordAuthFlag(context.Background())
					recorded = err == nil
				}
			}
			if err != nil && !fault.Retriable(err) && err.Error() != reported && !s.draining.Load() {
				reported = err.Error()
				s.log.Error("this node and the metadata differ on logins", "error", err)
			}
			var retry <-chan time.Time
			if !recorded {
				retry = time.After(importEvery)
			}
			select {
			case <-retry:
			case <-v.Superseded():
			case <-s.node.Done():
				return
			}
		}
	})
	return nil
}
