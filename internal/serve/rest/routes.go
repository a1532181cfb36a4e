package rest

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/api"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
)

// Route is a method and a path, with wildcards as http.ServeMux writes them.
type Route struct {
	Method, Path string
	handle       handler
}

type handler func(b *broker.Broker, w http.ResponseWriter, r *http.Request) error

// routes lists what is served. Each is also described in api/openapi.json.
var routes = append([]Route{
	{http.MethodPost, "/v1/cursors/{name}/ack", ackCursor},
	{http.MethodGet, "/v1/cursors/{name}/records", readCursor},
	{http.MethodGet, "/v1/login", showLogin},
	{http.MethodPost, "/v1/login", logIn},
	{http.MethodPost, "/v1/logout", logOut},
	{http.MethodPost, "/v1/queues/{name}/receive", receiveJobs},
	{http.MethodPost, "/v1/queues/{name}/settle", settleJobs},
	{http.MethodGet, recordsPath, getRecords},
	{http.MethodPost, recordsPath, postRecords},
}, idRoutes()...)

// Routes returns every route that Register serves, in order of path.
func Routes() []Route {
	return slices.SortedFunc(slices.Values(routes), func(a, b Route) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Method, b.Method))
	})
}

var methods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// Register adds every route to mux, and answers for the rest of /v1/.
func Register(mux *http.ServeMux, b *broker.Broker) {
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		setContentType(w, "application/json")
		_, _ = io.WriteString(w, api.OpenAPI)
	})
	allowed := map[string][]string{}
	for _, rt := range Routes() {
		allowed[rt.Path] = append(allowed[rt.Path], rt.Method)
		mux.HandleFunc(rt.Method+" "+rt.Path, func(w http.ResponseWriter, r *http.Request) {
			if err := rt.handle(b, w, r); err != nil {
				WriteError(w, err)
			}
		})
	}
	for _, method := range methods {
		for path, taken := range allowed {
			if !slices.Contains(taken, method) {
				mux.Handle(method+" "+path, wrongMethod(taken))
			}
		}
		mux.HandleFunc(method+" /v1/", func(w http.ResponseWriter, r *http.Request) {
			WriteError(w, fault.New(fault.NotFound, "there is no route %q: /openapi.json lists them", r.URL.Path))
		})
	}
}

func wrongMethod(allowed []string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		writeFailure(w, http.StatusMethodNotAllowed,
			fault.New(fault.InvalidRequest, "this route takes %s, not %s", strings.Join(allowed, " or "), r.Method))
	}
}
