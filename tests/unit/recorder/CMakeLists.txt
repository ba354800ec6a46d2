ncclprobe_unit_tests(recorder ncclprobe_evidence event_driver)
foreach(name completion_tracker job_memory record_writer recorder)
  target_sources(recorder_tests PRIVATE ${PROJECT_SOURCE_DIR}/recorder/${name}.cpp)
endforeach()
ncclprobe_compile_by_folder(recorder_tests)
# Nothing calls the stand-in CUDA driver by name: the recorder finds it among the loaded libraries.
target_link_options(recorder_tests PRIVATE LINKER:--no-as-needed)
