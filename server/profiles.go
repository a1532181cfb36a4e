package server

import (
	"net/http"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const profileSecondsMax = 300

// mountProfiles serves Go's profiles to those who may alter the cluster. It avoids
// net/http/pprof, which would also publish them on an importing program's default mux.
func (s *Server) mountProfiles(mux *http.ServeMux) {
	mux.HandleFunc("GET /debug/pprof/{name}", func(w http.ResponseWriter, r *http.Request) {
		if err := s.broker.Authorize(r.Context(), acl.Alter, acl.Cluster); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		name := r.PathValue("name")
		if name == "profile" {
			profileCPU(w, r)
			return
		}
		profile := pprof.Lookup(name)
		if profile == nil {
			http.Error(w, "there is no such profile; try profile, heap or goroutine", http.StatusNotFound)
			return
		}
		debug, _ := strconv.Atoi(r.FormValue("debug"))
		_ = profile.WriteTo(w, debug) // It fails only if the client has gone.
	})
}

func profileCPU(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.ParseFloat(r.FormValue("seconds"), 64)
	if err != nil || !(seconds > 0) {
		seconds = 30
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	_ = retry.Sleep(r.Context(), time.Duration(min(seconds, profileSecondsMax)*float64(time.Second))) // A client that leaves ends it early.
}
