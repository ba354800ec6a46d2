ncclprobe_library(evidence ncclprobe_knowledge ncclprobe_schema system::archive system::z
                  system::yajl Iconv::Iconv)
